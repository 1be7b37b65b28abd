"""Everything that depends on a library's version or on its private parts.

AgentSeek is installed beside the versions that a project has locked. These modules look for each
feature itself and never compare version numbers. A number appears only in an error's advice.
"""
