from saying import saying

graph = saying("dependency")
