// STAND-IN for the list of node counts for which DeepEP has kernels.
#define SWITCH_RDMA_RANKS(case_macro) \
    switch (nodes) {                  \
        case 2: case_macro(2);        \
        case 3: case_macro(3);        \
        default: unsupported();       \
    }
