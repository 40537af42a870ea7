PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/.product
	$(BIN)/tensorkiln convert examples/mnist/saved_model -o build/mnist.tflite
	$(BIN)/tensorkiln run build/mnist.tflite --data examples/mnist/digits.npy -o build/digits.npz
	@$(BIN)/python -c "import numpy; print('The digits read:', numpy.load('build/digits.npz')['digit'].argmax(1))"

test: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile --check-rules

lint: $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q -e .
	touch $@

# litert-converter pins packages that TensorFlow cannot live with; the tests need none of them.
$(VENV)/.test: $(VENV)/.product
	$(BIN)/python -m pip install -q --group test --group lint
	$(BIN)/python -m pip install -q --no-deps "litert-converter==0.5.*"
	touch $@
