// draw MODEL PROMPT OUT.png
#include <linocut/pipeline.h>

#include <iostream>

struct Notes : linocut::Observer {
  void notice(std::string_view message) override { std::cerr << "note: " << message << "\n"; }
};

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: draw MODEL PROMPT OUT.png\n";
    return 2;
  }
  try {
    Notes notes;
    linocut::Pipeline pipeline(
        {.source = {.model = argv[1]}, .quantization = {linocut::Scheme::kFp8}}, notes);
    linocut::write_png(pipeline.generate({.prompt = argv[2], .seed = 7}).image, argv[3]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
