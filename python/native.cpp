// linocut._native, which linocut/_native.pyi describes.
#include <fmt/ranges.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "listener.h"
#include "pipeline/batch.h"
#include "service/access.h"
#include "service/service.h"

namespace linocut::python {
namespace {

using Names = std::map<std::string, std::string>;

nb::bytes to_bytes(const std::string& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

using View = nb::ndarray<nb::memview, const uint8_t, nb::ndim<1>>;
View view_of(const std::vector<uint8_t>& bytes) { return {bytes.data(), {bytes.size()}}; }

PipelineOptions to_options(const fs::path& model, const Names& named, const Names& sha256) {
  PipelineOptions options{{.model = model, .sha256 = sha256}};
  for (const auto& [name, value] : named) set_option(options, name, value);
  return options;
}

Series to_series(const std::string& json) {
  return read_series(parse_json_object(json, "the request", "Check its text and its numbers."));
}

// The text of linocut/_fields.py.
std::string hints() {
  std::string text = fmt::format(
      R"("""The build writes this from the engine's tables, for type checkers and editors."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypedDict, Union

if TYPE_CHECKING:
    from PIL.Image import Image

PathLike = str | os.PathLike[str]
Picture = Union[PathLike, bytes, "Image"]
Scheme = Literal[{:?}]


class Settings(TypedDict, total=False):
)",
      fmt::join(kSchemeNames, ", "));
  for (const Field& field : fields().subspan(1))
    text += fmt::format("    {}: {} | None\n", field.alias != nullptr ? field.alias : field.name,
                        field.codec.hint);
  return text;
}

using Given = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using Made = nb::ndarray<nb::array_api, float>;

Array to_array(const Given& given) {
  if (!given.is_valid()) return {};
  if (given.ndim() == 0) throw nb::type_error("a number is no array.");
  return {{given.shape_ptr(), given.shape_ptr() + given.ndim()},
          {given.data(), given.data() + given.size()}};
}

Made to_python(Array array) {
  const std::vector<size_t> shape(array.shape.begin(), array.shape.end());
  auto* values = new std::vector(std::move(array.values));
  const nb::capsule owner(values,
                          [](void* own) noexcept { delete static_cast<std::vector<float>*>(own); });
  return {values->data(), shape.size(), shape.data(), owner};
}

// By the names of their fields. Pixels would be slow to pass as text.
using Pictures = std::map<std::string, std::vector<Input>>;

std::shared_ptr<const std::string> copy_of(const nb::bytes& bytes) {
  return std::make_shared<std::string>(bytes.c_str(), bytes.size());
}

Input from_pixels(std::string name, std::pair<int, int> size, const nb::bytes& rgb,
                  const nb::bytes& alpha, std::string parameters) {
  const auto levels = [](const nb::bytes& bytes) {
    const auto* first = static_cast<const uint8_t*>(bytes.data());
    return std::vector(first, first + bytes.size());
  };
  return {.name = std::move(name),
          .pixels = std::make_shared<Image>(size.first, size.second, levels(rgb),
                                            std::move(parameters), levels(alpha))};
}

class Session {
 public:
  Session(const PipelineOptions& options, nb::handle target) : options_(options) {
    listener_.call(target, [&] { pipeline_.emplace(options_, listener_); });
  }

  void load(nb::handle target) {
    listener_.call(target, [&] { pipeline_->load(); });
  }

  void check(const std::string& json, const Pictures& pictures, nb::handle target) {
    const Request request = series_of(json, pictures).request;
    listener_.call(target, [&] {
      pipeline_->settle(request);
      for (const Lora& lora : request.loras) pipeline_->find(lora);
    });
  }

  std::vector<Picture> generate(const std::string& json, const Pictures& given, nb::handle target) {
    const Series series = series_of(json, given);
    std::vector<Picture> pictures;
    const auto keep = [&](Picture picture) { pictures.push_back(std::move(picture)); };
    listener_.call(target, [&] { draw_series(series, *pipeline_, keep); });
    return pictures;
  }

  Made encode(const std::string& json, nb::handle target) {
    const Request request = to_series(json).request;
    return to_python(
        called(target, [&] { return pipeline_->encode(request.prompt, request.loras); }));
  }

  Made encode_image(const Input& image, nb::handle target) {
    return to_python(called(target, [&] { return pipeline_->encode_image(image); }));
  }

  Made sample(const std::string& json, const Pictures& pictures, const Given& prompt,
              const Given& negative, nb::handle target) {
    Series series = series_of(json, pictures);
    if (series.count != 1) throw Error("sample() gives one latent. Call it for each seed.");
    series.request.seed = series.first_seed();
    const Array arrays[] = {to_array(prompt), to_array(negative)};
    return to_python(
        called(target, [&] { return pipeline_->sample(series.request, arrays[0], arrays[1]); }));
  }

  Picture decode(const Given& latent, nb::handle target) {
    return {{called(target, [&, array = to_array(latent)] { return pipeline_->decode(array); })}};
  }

  Made velocity(const std::string& json, const Given& latent, float sigma, const Given& prompt,
                nb::handle target) {
    const std::vector<Lora> loras = to_series(json).request.loras;
    const Array arrays[] = {to_array(latent), to_array(prompt)};
    return to_python(
        called(target, [&] { return pipeline_->velocity(arrays[0], sigma, arrays[1], loras); }));
  }

  void unload(nb::handle target) {
    listener_.call(target, [&] { pipeline_->unload(); });
  }

  std::vector<std::pair<fs::path, std::string>> missing(const fs::path& prompts,
                                                        const fs::path& folder,
                                                        const std::string& defaults) const {
    check_writable(folder / ".linocut");
    std::vector<std::pair<fs::path, std::string>> images;
    for (const BatchEntry& entry : read_batch(prompts, to_series(defaults), options_, *pipeline_)) {
      for (const auto& [file, seed] : entry.missing_from(folder))
        images.emplace_back(file, to_text(to_fields({entry.series.request, seed})));
    }
    return images;
  }

 private:
  Series series_of(const std::string& json, Pictures pictures) const {
    Series series = to_series(json);
    for (const Input& mask : pictures["mask_image"]) series.request.mask = mask;
    std::ranges::copy(pictures["references"], std::back_inserter(series.request.references));
    pipeline_->add_pictures(series.request, pictures["image"]);
    return series;
  }

  template <typename Work>
  std::invoke_result_t<Work> called(nb::handle target, const Work& work) {
    std::invoke_result_t<Work> result;
    listener_.call(target, [&] { result = work(); });
    return result;
  }

  PipelineOptions options_;
  Listener listener_;
  std::optional<Pipeline> pipeline_;
};

class Served {
 public:
  Served(const service::Options& options, nb::handle target) {
    listener_.call(target, [&] { service_.emplace(options, listener_); });
  }

  service::Service& service() { return *service_; }

 private:
  Listener listener_;
  std::optional<service::Service> service_;
};

// One request and its response.
class Exchange {
 public:
  Exchange(std::string method, std::string path, std::string peer, Names headers)
      : request_{
            std::move(method), std::move(path), std::move(peer), std::move(headers), "", [this] {
              return left_ || calls_have_ended();
            }} {}

  size_t most_bytes(Served& served) const { return served.service().most_bytes_of(request_); }
  void set_body(const nb::bytes& body) { request_.body.assign(body.c_str(), body.size()); }
  void add_part(std::string name, const nb::bytes& value) {
    request_.form.push_back({std::move(name), {value.c_str(), value.size()}});
  }

  void answer(Served& served) {
    in_turn([&] { response = served.service().answer(request_); });
  }
  std::string more() {
    std::string part;
    in_turn([&] { part = response.more ? response.more() : ""; });
    return part;
  }
  // Ends the job now, and not when Python collects this.
  void leave() {
    left_ = true;
    in_turn([&] { response.more = nullptr; });
  }

  service::HttpResponse response;

 private:
  void in_turn(const std::function<void()>& work) {
    without_gil([&] {
      const std::lock_guard lock(mutex_);
      work();
    });
  }

  std::mutex mutex_;
  service::HttpRequest request_;
  std::atomic<bool> left_ = false;
};

void bind_errors(nb::module_& module) {
  PyObject* error_type = PyErr_NewException("linocut.Error", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(error_type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          PyErr_SetObject(static_cast<PyObject*>(type), to_str(error.what()).ptr());
        }
      },
      error_type);
}

void bind_pipeline(nb::module_& module) {
  nb::class_<PipelineOptions>(module, "Options").def(nb::new_(&to_options));
  nb::class_<Input>(module, "Input")
      .def_static("from_file", [](const fs::path& path) { return Input{path}; })
      .def_static("from_bytes", [](const std::string& name,
                                   const nb::bytes& bytes) { return Input{name, copy_of(bytes)}; })
      .def_static("from_pixels", from_pixels);
  nb::class_<Picture>(module, "Picture")
      .def_ro("seed", &Picture::seed)
      .def_ro("cut_tokens", &Picture::cut_tokens)
      .def_prop_ro("seconds", [](const Picture& own) { return own.timings.image_s; })
      .def_prop_ro("size",
                   [](const Picture& own) { return std::pair(own.image.width, own.image.height); })
      .def_prop_ro("rgb", [](const Picture& own) { return view_of(own.image.pixels); })
      .def_prop_ro("alpha", [](const Picture& own) { return view_of(own.image.alpha); })
      .def_prop_ro("has_alpha", [](const Picture& own) { return !own.image.alpha.empty(); })
      .def_prop_ro("parameters", [](const Picture& own) { return to_str(own.image.parameters); })
      .def("png", [](const Picture& own) {
        std::string png;
        without_gil([&] { png = encode_png(own.image); });
        return to_bytes(png);
      });
  nb::class_<Session>(module, "Session")
      .def(nb::init<const PipelineOptions&, nb::handle>())
      .def("load", &Session::load)
      .def("check", &Session::check)
      .def("generate", &Session::generate)
      .def("encode", &Session::encode)
      .def("encode_image", &Session::encode_image)
      .def("sample", &Session::sample, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
           nb::arg())
      .def("decode", &Session::decode)
      .def("velocity", &Session::velocity)
      .def("unload", &Session::unload)
      .def("missing", &Session::missing);
  module.def("hints", hints);
  module.def("write_file", [](const fs::path& path, const nb::bytes& bytes) {
    const std::string_view view(bytes.c_str(), bytes.size());
    without_gil([&] { write_file(path, view); });
  });
  module.def("add_to_batch", [](const fs::path& path, const nb::bytes& bytes) {
    const std::string_view view(bytes.c_str(), bytes.size());
    bool added = false;
    without_gil([&] { added = add_to_batch(path, view); });
    return added;
  });
}

void bind_service(nb::module_& module) {
  using service::Options;
  nb::class_<Options>(module, "ServiceOptions")
      .def(nb::new_([](const PipelineOptions& pipeline, const std::string& defaults) {
        return Options{pipeline, to_series(defaults).request};
      }))
      .def_rw("name", &Options::name)
      .def_rw("api_key", &Options::api_key)
      .def_rw("loras", &Options::loras)
      .def_rw("max_queue", &Options::max_queue)
      .def_rw("max_prompt_bytes", &Options::max_prompt_bytes)
      .def_rw("max_pixels", &Options::max_pixels)
      .def_rw("max_steps", &Options::max_steps)
      .def_rw("max_count", &Options::max_count);
  nb::class_<Served>(module, "Service")
      .def(nb::init<const Options&, nb::handle>())
      .def("trouble", [](Served& own) {
        const std::optional<service::Refusal> refusal = own.service().refusal();
        return std::string(refusal ? refusal->what() : "");
      });
  module.def("is_loopback", service::is_loopback);
  nb::class_<Exchange>(module, "Exchange")
      .def(nb::init<std::string, std::string, std::string, Names>())
      .def("most_bytes", &Exchange::most_bytes)
      .def("set_body", &Exchange::set_body)
      .def("add_part", &Exchange::add_part)
      .def("answer", &Exchange::answer, nb::keep_alive<1, 2>())
      .def("leave", &Exchange::leave)
      .def_prop_ro("status", [](const Exchange& own) { return own.response.status; })
      .def_prop_ro("headers", [](const Exchange& own) { return own.response.headers; })
      .def_prop_ro("body", [](const Exchange& own) { return to_bytes(own.response.body); })
      .def_prop_ro("streams", [](const Exchange& own) { return own.response.more != nullptr; })
      .def("more", &Exchange::more);
}

}  // namespace
}  // namespace linocut::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  module.attr("version") = LINOCUT_VERSION;
  // What a daemon thread still holds at exit is no leak.
  nanobind::set_leak_warnings(false);
  module.def("end_calls", linocut::python::end_calls);
  linocut::python::bind_errors(module);
  linocut::python::bind_pipeline(module);
  linocut::python::bind_service(module);
}
