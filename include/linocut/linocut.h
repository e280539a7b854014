/* linocut's C interface. Text is UTF-8. */
#ifndef LINOCUT_LINOCUT_H
#define LINOCUT_LINOCUT_H

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming, performance-enum-size) */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { LINOCUT_OK, LINOCUT_FAILED, LINOCUT_CANCELLED } linocut_status;

/* For one thread at a time. */
typedef struct linocut_pipeline linocut_pipeline;

/* As on the command line: {"quantize", "fp8"}, {"device", "cuda:1"}, {"vram_limit", "8G"}. */
typedef struct {
  const char* name;
  const char* value;
} linocut_option;

/* Both are optional, and run on the calling thread. */
typedef struct {
  /* Any result but 0 cancels the call. */
  int (*progress)(void* user, const char* stage, int64_t done, int64_t total);
  void (*notice)(void* user, const char* message);
  void* user;
} linocut_observer;

typedef struct {
  const char* file;
  float weight;
} linocut_lora;

/* A size, step count or scale of 0 is the model's own. */
typedef struct {
  const char* prompt;          /* in which <lora:NAME:WEIGHT> adds a LoRA */
  const char* negative_prompt; /* optional */
  int width, height, steps;
  float cfg; /* the usual guidance scale: 1 is off */
  uint64_t seed;
  int cuda_rng; /* the seed is for PyTorch's CUDA generator, not its CPU one */
  const linocut_lora* loras;
  size_t lora_count;
} linocut_request;

typedef struct {
  int width, height;
  const uint8_t* rgb;     /* [height, width, 3] */
  const uint8_t* alpha;   /* [height, width], or NULL */
  const char* parameters; /* the prompt and the settings */
  int cut_tokens;         /* that the prompts had beyond what the model reads */
} linocut_image;

/* Loads a model. `options` and `observer` may be NULL, and are copied. */
linocut_status linocut_open(const char* model, const linocut_option* options, size_t option_count,
                            const linocut_observer* observer, linocut_pipeline** pipeline);
void linocut_close(linocut_pipeline* pipeline);

linocut_status linocut_generate(linocut_pipeline* pipeline, const linocut_request* request,
                                linocut_image** image);
/* Both take an image from linocut_generate(). The file appears whole or not at all. */
linocut_status linocut_write_png(const linocut_image* image, const char* path);
void linocut_free_image(linocut_image* image);

/* Why this thread's latest call failed. */
const char* linocut_error(void);
const char* linocut_version(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-use-using, readability-identifier-naming, performance-enum-size) */

#endif
