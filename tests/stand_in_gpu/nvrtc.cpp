// Stands in for libnvrtc: it hands the text to the script in STAND_IN_COMPILER, which builds a host library.

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

enum Status { SUCCESS = 0, COMPILATION = 6 };

extern "C" {

// No real release has this number, so its code is never taken for a GPU's from a cache.
Status nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 999, SUCCESS; }
Status nvrtcGetNumSupportedArchs(int *count) { return *count = 1, SUCCESS; }
Status nvrtcGetSupportedArchs(int *architectures) { return *architectures = 80, SUCCESS; }

Status nvrtcCreateProgram(std::string **path, const char *text, const char *, int, const char **, const char **) {
    *path = new std::string(getenv("STAND_IN_COMPILER") + std::string("-XXXXXX"));
    int file = mkstemp((*path)->data());
    bool written = write(file, text, strlen(text)) == (ssize_t)strlen(text);
    close(file);
    return written ? SUCCESS : COMPILATION;
}

// The library takes the place of the text.
Status nvrtcCompileProgram(std::string *path, int, const char **) {
    return system(("\"$STAND_IN_COMPILER\" '" + *path + "'").c_str()) ? COMPILATION : SUCCESS;
}

Status nvrtcGetCUBINSize(std::string *path, size_t *size) { return *size = path->size() + 1, SUCCESS; }
Status nvrtcGetCUBIN(std::string *path, char *image) { return strcpy(image, path->c_str()), SUCCESS; }
Status nvrtcGetProgramLogSize(std::string *, size_t *size) { return *size = 1, SUCCESS; }
Status nvrtcGetProgramLog(std::string *, char *log) { return *log = 0, SUCCESS; }
Status nvrtcDestroyProgram(std::string **path) { return delete *path, SUCCESS; }
}
