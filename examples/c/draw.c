/* draw MODEL PROMPT OUT.png */
#include <linocut/linocut.h>
#include <stdio.h>

static void show(void* user, const char* message) { fprintf(user, "note: %s\n", message); }

int main(int argc, char** argv) {
  if (argc != 4) return fputs("usage: draw MODEL PROMPT OUT.png\n", stderr), 2;
  const linocut_option options[] = {{"quantize", "fp8"}};
  const linocut_observer observer = {.notice = show, .user = stderr};
  const linocut_request request = {.prompt = argv[2], .seed = 7};
  linocut_pipeline* pipeline = NULL;
  linocut_image* image = NULL;

  linocut_status status = linocut_open(argv[1], options, 1, &observer, &pipeline);
  if (status == LINOCUT_OK) status = linocut_generate(pipeline, &request, &image);
  if (status == LINOCUT_OK) status = linocut_write_png(image, argv[3]);
  if (status != LINOCUT_OK) fprintf(stderr, "%s\n", linocut_error());

  linocut_free_image(image);
  linocut_close(pipeline);
  return status != LINOCUT_OK;
}
