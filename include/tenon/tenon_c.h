/* Tenon's C interface, which is its stable ABI: later releases add functions, and change none.

   A call that can fail returns a tenon_error, or NULL if it succeeded. Its results are then NULL or
   zero. Text is UTF-8. Each object is freed by its own _free function, which also takes NULL, and
   in any order. What an object lends, such as a name or a shape, lasts as long as the object. */
#ifndef TENON_C_H
#define TENON_C_H

#include <stddef.h>
#include <stdint.h>

#if !defined(_WIN32)
#define TENON_C_API __attribute__((visibility("default")))
#elif defined(TENON_BUILDING)
#define TENON_C_API __declspec(dllexport)
#else
#define TENON_C_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tenon_error tenon_error;
typedef struct tenon_options tenon_options;
typedef struct tenon_bytes tenon_bytes;
/* An optimized model, for any device. It does not change, and any thread may use it. */
typedef struct tenon_engine tenon_engine;
/* Runs an engine on one device. Calls on one session take turns, so give each thread its own. */
typedef struct tenon_session tenon_session;
typedef struct tenon_outputs tenon_outputs;

/* Element types are numbered as in ONNX, also those that have no name here. */
enum {
  TENON_FLOAT32 = 1,
  TENON_UINT8 = 2,
  TENON_INT8 = 3,
  TENON_UINT16 = 4,
  TENON_INT16 = 5,
  TENON_INT32 = 6,
  TENON_INT64 = 7,
  TENON_BOOL = 9,
  TENON_FLOAT16 = 10,
  TENON_FLOAT64 = 11,
  TENON_UINT32 = 12,
  TENON_UINT64 = 13,
  TENON_BFLOAT16 = 16
};

/* Where a tensor is. The first GPU's memory is TENON_GPU, the next one's TENON_GPU + 1. */
enum { TENON_HOST = 0, TENON_GPU = 1 };

enum { TENON_LOG_DEBUG = 0, TENON_LOG_INFO = 1, TENON_LOG_WARNING = 2 };

/* What an input or output is in the model. All but plain tensors of numbers are packed into
   several ports, which follow each other: see Form in tensor.h. */
enum {
  TENON_FORM_TENSOR = 0,
  TENON_FORM_SEQUENCE = 1,
  TENON_FORM_OPTIONAL_TENSOR = 2,
  TENON_FORM_OPTIONAL_SEQUENCE = 3,
  TENON_FORM_ANY_RANK = 4,
  TENON_FORM_PART = 5
};

/* A dense row-major array. It owns nothing. */
typedef struct tenon_tensor {
  int32_t dtype;
  int32_t memory;
  size_t rank;
  const int64_t* shape;
  void* data;
} tenon_tensor;

/* An engine's input or output. A size is -1 if it is known only at run time. */
typedef struct tenon_port {
  const char* name;
  int32_t dtype;
  /* Nonzero for an input whose elements decide shapes, such as the amounts of a Pad. */
  int32_t decides_shapes;
  int32_t form;
  size_t rank;
  const int64_t* shape;
} tenon_port;

/* Gives the memory for output `index`, on the host or on the session's GPU. NULL fails the run,
   unless `bytes` is zero. */
typedef void* (*tenon_allocate)(void* user, size_t index, size_t rank, const int64_t* shape,
                                size_t bytes);
typedef void (*tenon_log)(void* user, int32_t severity, const char* message);

TENON_C_API const char* tenon_version(void);
/* Bytes in one element; 0 for a number that is no type. */
TENON_C_API size_t tenon_dtype_size(int32_t dtype);
/* Whether building knows this operator, such as "Conv" or "com.microsoft.Gelu". */
TENON_C_API int32_t tenon_has_operator(const char* name);
/* Any thread may call the handler. NULL restores the default, which prints warnings to stderr. */
TENON_C_API tenon_error* tenon_set_log_handler(tenon_log handler, void* user);

/* Names the cause and, where there is one, the cure. */
TENON_C_API const char* tenon_error_message(const tenon_error* error);
TENON_C_API void tenon_error_free(tenon_error* error);

TENON_C_API tenon_error* tenon_options_create(tenon_options** options);
/* "fp32" (the default), "tf32", "fp16", "bf16", "int8" or "fp8". */
TENON_C_API tenon_error* tenon_options_set_precision(tenon_options* options, const char* precision);
/* The shapes to expect of an input. Kernels are tuned for `opt`; any shape still runs. */
TENON_C_API tenon_error* tenon_options_set_shapes(tenon_options* options, const char* input,
                                                  size_t rank, const int64_t* min,
                                                  const int64_t* opt, const int64_t* max);
/* Keeps an ONNX node in float32 in the 16-bit modes. */
TENON_C_API tenon_error* tenon_options_keep_float32(tenon_options* options, const char* node);
/* For int8 and fp8: the magnitude at which an ONNX tensor's quantized form saturates. */
TENON_C_API tenon_error* tenon_options_set_range(tenon_options* options, const char* tensor,
                                                 float range);
TENON_C_API tenon_error* tenon_options_set_metadata(tenon_options* options, const char* key,
                                                    const char* value);
/* Makes sessions feed `input` from `output` of their last run, and hide both. One * matches the
   same text in the two names. */
TENON_C_API tenon_error* tenon_options_add_state(tenon_options* options, const char* input,
                                                 const char* output);
/* The most that a growing axis of the state may hold. With it, caches are updated in place. */
TENON_C_API tenon_error* tenon_options_set_capacity(tenon_options* options, int64_t capacity);
TENON_C_API void tenon_options_free(tenon_options* options);

/* Building needs no GPU. `options` may be NULL. */
TENON_C_API tenon_error* tenon_build(const char* onnx_path, const tenon_options* options,
                                     tenon_engine** engine);
/* `path` is where the bytes came from. It is needed only to find external data, and may be NULL. */
TENON_C_API tenon_error* tenon_build_from_bytes(const void* onnx, size_t size, const char* path,
                                                const tenon_options* options,
                                                tenon_engine** engine);
TENON_C_API tenon_error* tenon_load(const char* path, tenon_engine** engine);
TENON_C_API tenon_error* tenon_deserialize(const void* bytes, size_t size, tenon_engine** engine);

/* Replaces the file at once or not at all. */
TENON_C_API tenon_error* tenon_engine_save(const tenon_engine* engine, const char* path);
TENON_C_API tenon_error* tenon_engine_serialize(const tenon_engine* engine, tenon_bytes** bytes);
TENON_C_API size_t tenon_engine_input_count(const tenon_engine* engine);
TENON_C_API size_t tenon_engine_output_count(const tenon_engine* engine);
TENON_C_API tenon_error* tenon_engine_input(const tenon_engine* engine, size_t index,
                                            tenon_port* port);
TENON_C_API tenon_error* tenon_engine_output(const tenon_engine* engine, size_t index,
                                             tenon_port* port);
/* NULL if the engine has no such key. */
TENON_C_API const char* tenon_engine_metadata(const tenon_engine* engine, const char* key);
/* Succeeds if the graph proves that inputs joined along their first axis give the joined outputs of
   their separate runs. Otherwise the error says where the proof stops. */
TENON_C_API tenon_error* tenon_engine_check_batchable(const tenon_engine* engine);
TENON_C_API void tenon_engine_free(tenon_engine* engine);

TENON_C_API const void* tenon_bytes_data(const tenon_bytes* bytes);
TENON_C_API size_t tenon_bytes_size(const tenon_bytes* bytes);
TENON_C_API void tenon_bytes_free(tenon_bytes* bytes);

/* `device` is "auto" (or NULL), "cpu", "cuda" or "cuda:N". `threads` is for the CPU; 0 takes
   OMP_NUM_THREADS, or else every processor. The sessions of an engine share its weights. */
TENON_C_API tenon_error* tenon_session_create(const tenon_engine* engine, const char* device,
                                              int32_t threads, tenon_session** session);
/* The memory of the device that was chosen: TENON_HOST for the CPU. */
TENON_C_API int32_t tenon_session_memory(const tenon_session* session);

/* Inputs and outputs are always in the engine's order. */

/* Compiles and tunes for these inputs, without running. Only those that decide shapes need data. */
TENON_C_API tenon_error* tenon_session_plan(tenon_session* session, const tenon_tensor* inputs,
                                            size_t input_count);
/* Runs and waits. The outputs are on the GPU if an input is, and on the host otherwise. */
TENON_C_API tenon_error* tenon_session_run(tenon_session* session, const tenon_tensor* inputs,
                                           size_t input_count, tenon_outputs** outputs);
/* Starts a run on the caller's buffers and CUDA stream; on the CPU it also finishes it. An output
   may be larger than needed. */
TENON_C_API tenon_error* tenon_session_enqueue(tenon_session* session, const tenon_tensor* inputs,
                                               size_t input_count, const tenon_tensor* outputs,
                                               size_t output_count, void* stream);
/* The same, but asks for each output's memory when its shape is known, on the calling thread. */
TENON_C_API tenon_error* tenon_session_enqueue_allocating(tenon_session* session,
                                                          const tenon_tensor* inputs,
                                                          size_t input_count,
                                                          tenon_allocate allocate, void* user,
                                                          void* stream);
/* Waits for `stream`, and fails if a run that was enqueued since the last call met a bad index. */
TENON_C_API tenon_error* tenon_session_synchronize(tenon_session* session, void* stream);
/* Puts the state back to what it was before the first run. */
TENON_C_API tenon_error* tenon_session_reset_state(tenon_session* session);
TENON_C_API void tenon_session_free(tenon_session* session);

TENON_C_API tenon_error* tenon_outputs_get(const tenon_outputs* outputs, size_t index,
                                           tenon_tensor* tensor);
TENON_C_API void tenon_outputs_free(tenon_outputs* outputs);

/* These are for programs that hold tensors on a GPU, and do not use CUDA themselves. */

/* 0 if there is no driver that works. */
TENON_C_API int32_t tenon_gpu_count(void);
/* Takes memory from a pool. Work on any stream can use it at once. */
TENON_C_API tenon_error* tenon_gpu_allocate(int32_t gpu, size_t bytes, void** address);
/* Work that has started may still be using the memory. */
TENON_C_API void tenon_gpu_release(void* address);
/* Either side may be on the host, or on any GPU. It follows the work on `stream`, and waits. */
TENON_C_API tenon_error* tenon_gpu_copy(int32_t gpu, void* to, const void* from, size_t bytes,
                                        void* stream);

#ifdef __cplusplus
}
#endif

#endif
