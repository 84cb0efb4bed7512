// The elementwise halves of LSTM and GRU steps. Gates arrive before their non-linearity.

#include "rushlight/ops/pointwise/formulas.h"
#include "rushlight/ops/pointwise/pointwise.h"

namespace rushlight::ops {
namespace {

using formulas::logistic;

const Pointwise kLstmMemory{
    "_lstm_memory(Tensor admit, Tensor keep, Tensor candidate, Tensor memory) -> Tensor",
    {.forward =
         [](Tile admit, Tile keep, Tile candidate, Tile memory) {
           return logistic(keep) * memory + logistic(admit) * ir::tanh(candidate);
         },
     .accepts = kFloats,
     .forms = kHidden}};

const Pointwise kLstmOutput{
    "_lstm_output(Tensor show, Tensor memory) -> Tensor",
    {.forward = [](Tile show, Tile memory) { return logistic(show) * ir::tanh(memory); },
     .accepts = kFloats,
     .forms = kHidden}};

// A GRU's gates come in two terms, one from the input and one from the state.

const Pointwise kGruCandidate{
    "_gru_candidate(Tensor reset, Tensor reset2, Tensor from_input, Tensor from_state) -> Tensor",
    {.forward =
         [](Tile reset, Tile reset2, Tile from_input, Tile from_state) {
           return ir::tanh(from_input + logistic(reset + reset2) * from_state);
         },
     .accepts = kFloats,
     .forms = kHidden}};

const Pointwise kGruState{
    "_gru_state(Tensor keep, Tensor keep2, Tensor candidate, Tensor state) -> Tensor",
    {.forward = [](Tile keep, Tile keep2, Tile candidate,
                   Tile state) { return candidate + logistic(keep + keep2) * (state - candidate); },
     .accepts = kFloats,
     .forms = kHidden}};

}  // namespace
}  // namespace rushlight::ops
