//! Repositories with links, large files, submodules and large module trees.
