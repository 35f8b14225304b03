// As much of NVIDIA's driver as a build asks. MOCK_CUDA_VERSION is such as 12040 for CUDA 12.4, and
// MOCK_CUDA_CARD such as 90 for an H100, or 0 for no card.
#include <stdlib.h>

enum { kSuccess = 0, kNoDevice = 100, kComputeCapabilityMajor = 75 };

static int Card(void) { return atoi(getenv("MOCK_CUDA_CARD")); }

static int Answer(int* answer, int value) {
  *answer = value;
  return kSuccess;
}

int cuDriverGetVersion(int* version) { return Answer(version, atoi(getenv("MOCK_CUDA_VERSION"))); }
int cuInit(unsigned flags) { return Card() ? kSuccess : kNoDevice; }
int cuDeviceGetCount(int* count) { return Card() ? Answer(count, 2) : kNoDevice; }
int cuDeviceGet(int* device, int index) { return Answer(device, index); }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return Answer(value, attribute == kComputeCapabilityMajor ? Card() / 10 : Card() % 10);
}
