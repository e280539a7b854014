#include "formats/containers/pickle.h"

#include <algorithm>
#include <bit>
#include <string>

#include "core/fail.h"

namespace linocut {
namespace {

using Value = Pickle::Value;
using enum Pickle::Kind;

// A quantized weight takes about 200, and a dense one 30.
constexpr int64_t kMaxSteps = 1 << 20;

enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kPushNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kPushGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kMarkedTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
};

class Machine {
 public:
  Machine(std::string_view bytes, std::span<const std::string_view> globals,
          std::string_view origin, std::deque<Value>& values)
      : rest_(bytes), globals_(globals), origin_(origin), values_(values) {}

  const Value* run() {
    if (number(1) != kProto || number(1) != 2) {
      fail("{}: is not pickled with protocol 2. Save it with torch.save's default protocol.",
           origin_);
    }
    for (uint8_t opcode = number(1); opcode != kStop; opcode = number(1)) {
      spend(1);
      if (!push_literal(opcode)) combine(opcode);
    }
    require(stack_.size() == 1 && marks_.empty(), "it does not end with one value");
    return stack_[0];
  }

 private:
  void require(bool holds, std::string_view cause) const {
    if (!holds) fail("{}: its pickle is damaged: {}. Download the file again.", origin_, cause);
  }

  // Each step allocates a bounded amount, so this also bounds memory.
  void spend(int64_t steps) {
    steps_ += steps;
    if (steps_ <= kMaxSteps) return;
    fail("{}: its pickle takes more than {} steps. Check that it is a state dict.", origin_,
         kMaxSteps);
  }

  std::string_view take(size_t count) {
    require(count <= rest_.size(), "it is truncated");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint64_t number(size_t bytes) {
    require(bytes <= 8, "an integer has more than 64 bits");
    uint64_t value = 0;
    std::ranges::copy(take(bytes), reinterpret_cast<char*>(&value));
    return value;
  }

  int64_t signed_number(size_t bytes) {
    const uint64_t value = number(bytes);
    const int spare = 64 - 8 * bytes;
    return bytes == 0 ? 0 : static_cast<int64_t>(value << spare) >> spare;
  }

  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

  std::string_view global() {
    const std::string_view module = line();
    const std::string name = std::string(module) + "." + std::string(line());
    const auto found = std::ranges::find(globals_, name);
    if (found == globals_.end()) {
      fail(
          "{}: its pickle uses {:?}, which linocut does not read, and nothing in it was run. Use a "
          "state dict of dense tensors, or of torchao's FP8, INT8, NVFP4 or MXFP8 ones.",
          origin_, name.substr(0, 200));
    }
    return *found;
  }

  bool push(Value value) {
    stack_.push_back(&values_.emplace_back(std::move(value)));
    return true;
  }

  void require_depth(size_t count) const {
    require(stack_.size() >= count + (marks_.empty() ? 0 : marks_.back()), "a value is missing");
  }

  Value& top() const {
    require_depth(1);
    return *stack_.back();
  }

  std::vector<const Value*> pop(size_t count) {
    require_depth(count);
    std::vector<const Value*> items(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Value*> pop_to_mark() {
    require(!marks_.empty(), "a mark is missing");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  void extend(Pickle::Kind kind, const std::vector<const Value*>& items) {
    Value& target = top();
    require(target.kind == kind && (kind == kList || items.size() % 2 == 0),
            "it adds items to a value that cannot take them");
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  // The arguments are copied, and one tuple may serve many calls.
  void push_with_arguments(Pickle::Kind kind, std::string_view name, const Value& arguments) {
    require(arguments.kind == kTuple, "arguments are not a tuple");
    spend(arguments.items.size());
    push({.kind = kind, .text = name, .items = arguments.items});
  }

  void call() {
    const auto parts = pop(2);
    require(parts[0]->kind == kGlobal, "it calls a value that is not a global");
    if (parts[0]->text != "collections.OrderedDict") {
      return push_with_arguments(kCall, parts[0]->text, *parts[1]);
    }
    require(parts[1]->items.empty(), "an OrderedDict has arguments");
    push({kDict});
  }

  void remember(size_t index) {
    // Python numbers its memo in order.
    require(index <= memo_.size(), "its memo has a gap");
    memo_.resize(std::max(memo_.size(), index + 1));
    memo_[index] = &top();
  }

  void recall(size_t index) {
    require(index < memo_.size(), "it recalls a value that it never stored");
    stack_.push_back(memo_[index]);
  }

  bool push_literal(uint8_t opcode) {
    switch (opcode) {
      case kPushNone:
        return push({kNone});
      case kNewTrue:
      case kNewFalse:
        return push({kBool, opcode == kNewTrue});
      case kBinInt1:
      case kBinInt2:
        return push({kInteger, static_cast<int64_t>(number(opcode == kBinInt1 ? 1 : 2))});
      case kBinInt:
      case kLong1:
        return push({kInteger, signed_number(opcode == kBinInt ? 4 : number(1))});
      case kBinFloat:
        return push({.kind = kFloat, .real = std::bit_cast<double>(__builtin_bswap64(number(8)))});
      case kBinUnicode:
        return push({.kind = kText, .text = take(number(4))});
      case kPushGlobal:
        return push({.kind = kGlobal, .text = global()});
      case kEmptyList:
        return push({kList});
      case kEmptyDict:
        return push({kDict});
      case kEmptyTuple:
        return push({kTuple});
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return push({.kind = kTuple, .items = pop(opcode - kTuple1 + 1)});
      case kMarkedTuple:
        return push({.kind = kTuple, .items = pop_to_mark()});
      default:
        return false;
    }
  }

  void combine(uint8_t opcode) {
    switch (opcode) {
      case kMark:
        return marks_.push_back(stack_.size());
      case kAppend:
      case kAppends:
        return extend(kList, opcode == kAppend ? pop(1) : pop_to_mark());
      case kSetItem:
      case kSetItems:
        return extend(kDict, opcode == kSetItem ? pop(2) : pop_to_mark());
      case kBinPut:
      case kLongBinPut:
        return remember(number(opcode == kBinPut ? 1 : 4));
      case kBinGet:
      case kLongBinGet:
        return recall(number(opcode == kBinGet ? 1 : 4));
      case kReduce:
      case kNewObj:
        return call();
      case kBinPersId:
        return push_with_arguments(kPersistentId, "", *pop(1)[0]);
      case kBuild: {
        const Value* state = pop(1)[0];
        top().state = state;
        return;
      }
      default:
        fail("{}: its pickle has opcode {:#04x}, which no state dict needs. Check the file.",
             origin_, opcode);
    }
  }

  std::string_view rest_;
  std::span<const std::string_view> globals_;
  std::string_view origin_;
  std::deque<Value>& values_;
  std::vector<Value*> stack_;
  std::vector<Value*> memo_;
  std::vector<size_t> marks_;
  int64_t steps_ = 0;
};

}  // namespace

const Value* Value::find(std::string_view key) const {
  // As in Python, the last of two equal keys holds.
  for (size_t end = kind == kDict ? items.size() : 0; end > 0; end -= 2) {
    if (items[end - 2]->kind == kText && items[end - 2]->text == key) return items[end - 1];
  }
  return nullptr;
}

Pickle::Pickle(std::string_view bytes, std::span<const std::string_view> globals,
               std::string_view origin)
    : root_(Machine(bytes, globals, origin, values_).run()) {}

}  // namespace linocut
