/* Holds a pod's namespaces open, as Kubernetes's pause image does. */
#include <unistd.h>

int main(void) {
    return pause();
}
