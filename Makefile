# Every target runs inside .conda/, which it builds first when needed.
ENV := $(CURDIR)/.conda
RUN := PATH="$(ENV)/bin:$$PATH"
READY := .conda/.installed

.PHONY: env demo test lint verify bench meshes figures gallery

env: $(READY)

.conda/.built: environment.yml
	sh scripts/build-env.sh environment.yml "$(ENV)"
	touch $@

$(READY): .conda/.built setup.cfg
	$(RUN) python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: $(READY)
	$(RUN) icesheet-inverse init demo/ice --overwrite
	$(RUN) mpirun -n 2 icesheet-inverse invert demo/ice/case.toml -o demo/ice/result --overwrite
	$(RUN) aquifer-inverse init demo/aquifer --overwrite
	$(RUN) mpirun -n 2 aquifer-inverse invert demo/aquifer/case.toml -o demo/aquifer/result --overwrite

test: $(READY)
	$(RUN) python -m pytest

lint: $(READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

verify: $(READY)
	$(RUN) python -m pytest -m slow -s

bench: $(READY)
	$(RUN) python benchmarks/slab.py
	$(RUN) python benchmarks/twins.py
	$(RUN) python benchmarks/figures.py
	$(RUN) python benchmarks/control_variate.py
	$(RUN) python benchmarks/calibration.py

figures: $(READY)
	$(RUN) mpirun -n 2 icesheet-inverse reproduce -o figures/ice --overwrite
	$(RUN) mpirun -n 2 aquifer-inverse reproduce -o figures/aquifer --overwrite

gallery: figures
	$(RUN) python scripts/gallery.py

meshes: $(patsubst meshes/%.geo,build/meshes/%.msh,$(wildcard meshes/*.geo))

build/meshes/%.msh: meshes/%.geo $(READY)
	mkdir -p $(@D)
	$(RUN) gmsh -2 -v 2 $< -o $@
