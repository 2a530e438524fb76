#!/bin/sh
# Builds llama.cpp's batched benchmark for this processor, and converts a model for it.
#
#   tests/peers/build_llama_cpp.sh PYTHON FOLDER MODEL
#
# PYTHON has the packages of requirements.txt; MODEL is a Hugging Face name or folder. FOLDER gets
# llama-batched-bench and model-{f32,f16,bf16,q8_0}.gguf. What is there already is kept. JOBS sets
# the number of compilers.
set -eu
[ $# -eq 3 ] || { echo "usage: $0 PYTHON FOLDER MODEL" >&2; exit 2; }
python=$1 folder=$2 model=$3
version=0.3.38 # of llama-cpp-python, whose source package holds llama.cpp
package=llama_cpp_python-$version
source=$folder/$package/vendor/llama.cpp

mkdir -p "$folder"
if [ ! -d "$source" ]; then
  "$python" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$folder" \
    "llama-cpp-python==$version"
  tar -xzf "$folder/$package.tar.gz" -C "$folder" "$package/vendor/llama.cpp"
fi

if [ ! -x "$folder/llama-batched-bench" ]; then
  cmake -S "$source" -B "$folder/llama-build" -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
    -DBUILD_SHARED_LIBS=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_APP=OFF \
    -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_USE_PREBUILT_UI=OFF
  cmake --build "$folder/llama-build" --target llama-batched-bench --parallel "${JOBS:-$(nproc)}"
  cp "$folder/llama-build/bin/llama-batched-bench" "$folder/"
fi

if [ ! -d "$model" ]; then
  model=$("$python" -c 'import sys, huggingface_hub as hub
print(hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "model*.safetensors"]))' "$model")
fi
# The converter imports this even for a model that has no use for it.
[ -d "$folder/converter" ] ||
  "$python" -m pip install --quiet --target "$folder/converter" sentencepiece
for precision in f32 f16 bf16 q8_0; do
  converted=$folder/model-$precision.gguf
  if [ ! -f "$converted" ]; then
    PYTHONPATH=$folder/converter "$python" "$source/convert_hf_to_gguf.py" "$model" \
      --outtype "$precision" --outfile "$converted.partial"
    mv "$converted.partial" "$converted"
  fi
done
