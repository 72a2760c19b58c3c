/* From the system's dlfcn.h, malloc.h and sys/mman.h, for system.py. Read by cffi alone. */

typedef struct {
    const char *dli_fname;
    void *dli_fbase;
    const char *dli_sname;
    void *dli_saddr;
} Dl_info;

void *dlopen(const char *name, int flags);
char *dlerror(void);
void *dlsym(void *library, const char *name);
int dladdr(const void *address, Dl_info *out);

int malloc_trim(size_t pad);
int madvise(void *start, size_t length, int advice);
