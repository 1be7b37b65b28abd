from saying import saying

from ..words import WORD

graph = saying(WORD)
