/* Runs ONNX models from C, and from any language that can call it. Link libtreadle.so.
 *
 * Any number of threads may use one session at once. A function that returns a status other than
 * TREADLE_OK has given nothing to release, and leaves the session usable. Texts are UTF-8. */
#ifndef TREADLE_C_API_H
#define TREADLE_C_API_H

/* NOLINTBEGIN: these are C's idioms and names. */
#include <stddef.h>
#include <stdint.h>

#include "treadle/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum treadle_status {
  TREADLE_OK = 0,
  TREADLE_ERROR_ARGUMENT = 1,    /* A feed, option or index is wrong. */
  TREADLE_ERROR_MODEL = 2,       /* A file is missing, damaged or inconsistent. */
  TREADLE_ERROR_UNSUPPORTED = 3, /* The request is valid, but Treadle cannot do it. */
  TREADLE_ERROR_DEVICE = 4,      /* A device is missing, or its driver failed. */
  TREADLE_ERROR_MEMORY = 5,      /* There is too little memory. */
  TREADLE_ERROR_INTERNAL = 6,    /* A bug in Treadle. */
  TREADLE_INTERRUPTED = 7        /* See treadle_set_interruption. */
} treadle_status;

/* Element types have ONNX's numbers. Those not named here take a byte for each element. */
enum {
  TREADLE_FLOAT32 = 1,
  TREADLE_UINT8 = 2,
  TREADLE_INT8 = 3,
  TREADLE_UINT16 = 4,
  TREADLE_INT16 = 5,
  TREADLE_INT32 = 6,
  TREADLE_INT64 = 7,
  TREADLE_BOOL = 9,
  TREADLE_FLOAT16 = 10,
  TREADLE_FLOAT64 = 11,
  TREADLE_UINT32 = 12,
  TREADLE_UINT64 = 13,
  TREADLE_BFLOAT16 = 16
};

/* A named, row-major tensor. */
typedef struct treadle_tensor {
  const char* name;
  int32_t type;
  int32_t rank;
  const int64_t* shape;
  const void* data;
  const char* device; /* Where the data lies, such as "cuda:0". NULL is host memory. */
} treadle_tensor;

/* Zero or NULL chooses each default. */
typedef struct treadle_options {
  const char* device;    /* "cpu", "cuda", "cuda:1" or "auto". */
  const char* precision; /* "f32", "f16" or "bf16". */
  int32_t threads;       /* On the CPU, the session has so many to itself. */
  int64_t memory_limit;  /* A run that needs more bytes is refused. */
  int32_t tune;          /* If not 0, the kernels are chosen by timing them. */
} treadle_options;

typedef struct treadle_session treadle_session;
typedef struct treadle_results treadle_results;

TREADLE_API const char* treadle_version(void);
/* Why this thread's latest failed call failed. The text lasts until its next one does. */
TREADLE_API const char* treadle_last_error(void);

/* `options` may be NULL. The bytes of a model in memory are copied. */
TREADLE_API treadle_status treadle_open(const char* path, const treadle_options* options,
                                        treadle_session** session);
TREADLE_API treadle_status treadle_open_bytes(const void* model, size_t bytes,
                                              const treadle_options* options,
                                              treadle_session** session);
/* No call on the session may be in flight. NULL does nothing. */
TREADLE_API void treadle_close(treadle_session* session);

/* What the model declares, or NULL past the last. It has no data, and lasts as long as the session.
 * A dynamic size is -1, as is an unknown rank. */
TREADLE_API const treadle_tensor* treadle_input(const treadle_session* session, size_t index);
TREADLE_API const treadle_tensor* treadle_output(const treadle_session* session, size_t index);

/* Computes the values named in `outputs`, or with none the model's outputs. The results lie on the
 * session's device if any feed does, and otherwise in host memory. */
TREADLE_API treadle_status treadle_run(treadle_session* session, const treadle_tensor* feeds,
                                       size_t feed_count, const char* const* outputs,
                                       size_t output_count, treadle_results** results);
/* NULL past the last. It lasts until the results are released, which may be after the session. */
TREADLE_API const treadle_tensor* treadle_result(const treadle_results* results, size_t index);
/* NULL does nothing. */
TREADLE_API void treadle_release(treadle_results* results);

/* From now on, this thread's calls ask `wanted(context)` again and again, and end with
 * TREADLE_INTERRUPTED once it is not 0. NULL ends that. */
TREADLE_API void treadle_set_interruption(int (*wanted)(void* context), void* context);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
