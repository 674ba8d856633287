# A `cdef vectorised name(...)` function returns nothing and is compiled once per instruction set;
# the loader picks the best. Only what is inlined into it shares that.

cdef extern from * nogil:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
    #define VECTORISED \
        __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"))) void
    #else
    #define VECTORISED void
    #endif
    """
    ctypedef void vectorised "VECTORISED"
