# Cython finds this file through sys.path. Some editable installs are not on it, and are
# served by the same declarations through `include_path=[fastmlp.get_include()]`.

include "include/fastmlp.pxd"
