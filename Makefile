BIN = .venv/bin
PYTEST = $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder
# uv finds or fetches the interpreter that .python-version names.
UV := $(shell command -v uv || echo .venv-uv/bin/uv)
# uv writes no bytecode, and without it each process takes 10 s longer to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-slow weights

demo: .venv/installed
	$(BIN)/python -m mvbev.main --config=configs/dir.py

test: .venv/installed-test
	$(PYTEST)

# mypy and import-linter need the installed layout, with configs/ and tfds_builders/ inside mvbev/.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -R mvbev pyproject.toml build/lint && cp -R configs tfds_builders build/lint/mvbev
	cd build/lint && ../../$(BIN)/mypy --cache-dir ../../.mypy_cache && ../../$(BIN)/lint-imports

test-slow: .venv/installed-dev
	$(PYTEST) -m "(slow or torch) and not long"

# The packaged aerial weights: make weights DATA=DIR, where DIR has kit_ais/ and drone/.
# The second stage adds the drone stills and rendered roofs.
weights: .venv/installed
	$(BIN)/python -m mvbev.main --config=configs/aerial.py:kit_ais --data="$(DATA)/kit_ais" \
		--config.roof_probability=0 --workdir=runs/aerial_first_stage
	$(BIN)/python -m mvbev.main --config=configs/aerial.py:drone --data="$(DATA)" \
		--config.init_from=runs/aerial_first_stage
	$(BIN)/python -c "from mvbev.model_file import pack_model; pack_model('runs/aerial_drone')"

# Outside the checkout, because pyenv's python3 fails here if it lacks .python-version's release.
.venv-uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv

.venv/created: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	touch $@

.venv/installed: setup.py .venv/created | $(UV)
	$(UV) pip install --python .venv --editable .
	touch $@

.venv/installed-%: .venv/installed | $(UV)
	$(UV) pip install --python .venv --editable ".[$*]"
	@# TrackEval brings an OpenCV that overwrites ours, and that fails where there is no libGL.
	$(UV) pip install --python .venv --reinstall --no-deps opencv-python-headless
	touch $@
