// Declares what generated code uses of TFLite Micro, with the real names and signatures. The
// tflite-micro wheel has no headers, so the interpreter hands its work to the test, which runs the
// wheel. It serves models with one input and one output.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>

enum TfLiteStatus { kTfLiteOk, kTfLiteError };
struct TfLiteTensor {
  union {
    void* data;
  } data;
};
#define TF_LITE_ENSURE_STATUS(call)         \
  do {                                      \
    const TfLiteStatus s = (call);          \
    if (s != kTfLiteOk) return s;           \
  } while (0)

// The test's side. Both return 0 for success.
inline int (*allocate)(const void* model, size_t arena_size, int variables, const char* ops);
inline int (*invoke)(const void* input, void* output);

namespace tflite {

struct Model;
inline const Model* GetModel(const void* buffer) { return static_cast<const Model*>(buffer); }

struct MicroOpResolver {
  std::set<std::string> ops;
};

#define OP(name) \
  TfLiteStatus Add##name() { return TfLiteStatus(ops.size() == N || !ops.insert(#name).second); }
template <unsigned int N>
struct MicroMutableOpResolver : MicroOpResolver {
  OP(Add) OP(AssignVariable) OP(CallOnce) OP(Conv2D) OP(Dequantize) OP(EthosU) OP(FullyConnected)
  OP(MaxPool2D) OP(Mean) OP(Mul) OP(Quantize) OP(ReadVariable) OP(Reshape) OP(Softmax) OP(Tanh)
  OP(VarHandle)
};

struct MicroAllocator {
  static MicroAllocator* Create(uint8_t* tensor_arena, size_t arena_size) {
    return new (tensor_arena) MicroAllocator{tensor_arena, arena_size};
  }
  uint8_t* arena;
  size_t size;
};

struct MicroResourceVariables {
  static MicroResourceVariables* Create(MicroAllocator* allocator, int num_variables) {
    return new (allocator + 1) MicroResourceVariables{num_variables};
  }
  int count;
};

class MicroInterpreter {
 public:
  MicroInterpreter(const Model* model, const MicroOpResolver& op_resolver,
                   MicroAllocator* allocator, MicroResourceVariables* resource_variables = nullptr)
      : model_(model), resolver_(op_resolver), allocator_(*allocator),
        variables_(resource_variables) {}

  TfLiteStatus AllocateTensors() {
    std::string ops;
    for (const std::string& op : resolver_.ops) ops += op + " ";
    tensor_.data.data = allocator_.arena + 64;  // As in a real plan, the output reuses the input.
    const int count = variables_ ? variables_->count : 0;
    return TfLiteStatus(allocate(model_, allocator_.size, count, ops.c_str()));
  }
  TfLiteStatus Invoke() { return TfLiteStatus(invoke(tensor_.data.data, tensor_.data.data)); }
  TfLiteTensor* input(size_t index) { return index ? nullptr : &tensor_; }
  TfLiteTensor* output(size_t index) { return index ? nullptr : &tensor_; }

 private:
  const Model* model_;
  const MicroOpResolver& resolver_;
  MicroAllocator& allocator_;
  MicroResourceVariables* variables_;
  TfLiteTensor tensor_;
};

}  // namespace tflite
