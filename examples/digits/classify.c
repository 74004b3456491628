/* Classifies a drawing of a digit through the C API: classify_c digits.onnx */

#include <stdio.h>
#include <treadle/c_api.h>

static const char kDrawing[] =
    "  ##### "
    "      # "
    "     #  "
    "  ##### "
    "    #   "
    "    #   "
    "   #    "
    "   #    ";

int main(int argc, char** argv) {
  float pixels[64];
  for (int i = 0; i < 64; ++i) pixels[i] = kDrawing[i] == '#' ? 16.0F : 0.0F;
  const int64_t shape[] = {1, 8, 8};
  const treadle_tensor image = {"image", TREADLE_FLOAT32, 3, shape, pixels, NULL};

  treadle_session* session = NULL;
  treadle_results* results = NULL;
  treadle_status status = treadle_open(argc > 1 ? argv[1] : "digits.onnx", NULL, &session);
  if (status == TREADLE_OK) status = treadle_run(session, &image, 1, NULL, 0, &results);

  if (status == TREADLE_OK) {
    const treadle_tensor* output = treadle_result(results, 0);
    const float* probabilities = output->data;
    int best = 0;
    for (int i = 1; i < output->shape[1]; ++i) {
      if (probabilities[i] > probabilities[best]) best = i;
    }
    printf("Prediction: %d, with probability %.3f\n", best, probabilities[best]);
  } else {
    fprintf(stderr, "%s\n", treadle_last_error());
  }
  treadle_release(results);
  treadle_close(session);
  return status != TREADLE_OK;
}
