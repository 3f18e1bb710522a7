"""Found only when penlight has put this directory on the path. Importing it yields penlight itself."""

from penlight._compat.finder import alias_modules

alias_modules()
