"""It has the name of one of the server's packages."""

from .saying import saying

graph = saying("threads")
