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

typedef struct {
  int width, height;
  const uint8_t* rgb;     /* [height, width, 3] */
  const uint8_t* alpha;   /* [height, width], or NULL */
  const char* parameters; /* the prompt and the settings */
  int cut_tokens;         /* that the prompts had beyond what the model reads */
} linocut_image;

/* All are optional, and run on the calling thread. */
typedef struct {
  /* Any result but 0 cancels the call. */
  int (*progress)(void* user, const char* stage, int64_t done, int64_t total);
  void (*notice)(void* user, const char* message);
  void* user;
  /* After each step, from 1 on: a rough picture at an eighth of the side, until this returns. */
  void (*preview)(void* user, const linocut_image* image, int step, int steps);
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
  /* Any other, as on the command line: {"sampler", "heun"}, {"sigmas", "1,0.5"}. */
  const linocut_option* settings;
  size_t setting_count;
  /* Optional pixels. For files, use the settings "image", "mask" and "references". */
  const linocut_image* image; /* to start from */
  const linocut_image* mask;  /* white repaints */
  const linocut_image* references;
  size_t reference_count;
} linocut_request;

/* An encoded prompt of [tokens, width], or a latent of [channels, height, width]. */
typedef struct {
  int rank;
  int64_t shape[3];
  const float* values;
} linocut_array;

/* Loads a model. `options` and `observer` may be NULL, and are copied. */
linocut_status linocut_open(const char* model, const linocut_option* options, size_t option_count,
                            const linocut_observer* observer, linocut_pipeline** pipeline);
void linocut_close(linocut_pipeline* pipeline);

linocut_status linocut_generate(linocut_pipeline* pipeline, const linocut_request* request,
                                linocut_image** image);

/* The stages of linocut_generate(), which give its pixels. Each loads only what it needs. */
/* Of the request's prompt, under its LoRAs. */
linocut_status linocut_encode(linocut_pipeline* pipeline, const linocut_request* request,
                              linocut_array** encoded);
/* The mean latent of a picture whose size the model can draw. */
linocut_status linocut_encode_image(linocut_pipeline* pipeline, const linocut_image* image,
                                    linocut_array** latent);
/* An array that is not NULL takes the place of the request's prompt, or of its negative one. */
linocut_status linocut_sample(linocut_pipeline* pipeline, const linocut_request* request,
                              const linocut_array* prompt, const linocut_array* negative,
                              linocut_array** latent);
linocut_status linocut_decode(linocut_pipeline* pipeline, const linocut_array* latent,
                              linocut_image** image);
/* d latent / d sigma, without guidance. Sigma is 1 for pure noise. */
linocut_status linocut_velocity(linocut_pipeline* pipeline, const linocut_array* latent,
                                float sigma, const linocut_array* prompt, const linocut_lora* loras,
                                size_t lora_count, linocut_array** velocity);
/* Takes an array that one of those gave. */
void linocut_free_array(linocut_array* array);
/* Gives the device's memory back. The next call loads again. */
linocut_status linocut_unload(linocut_pipeline* pipeline);

/* Both take an image that linocut gave. The file appears whole or not at all. */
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
