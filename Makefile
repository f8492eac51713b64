# Every target runs inside .conda/, which it builds first when needed.
ENV := $(CURDIR)/.conda
RUN := PATH="$(ENV)/bin:$$PATH"
READY := .conda/.installed
PEER := $(CURDIR)/.conda-hippylib
PEER_READY := .conda-hippylib/.built

.PHONY: env env-hippylib demo test test-oldest lint verify crosscheck bench bench-peer bench-ttim meshes figures gallery docker

env: $(READY)

.conda/.built: environment.yml
	sh scripts/build-env.sh environment.yml "$(ENV)"
	touch $@

$(READY): .conda/.built setup.cfg
	$(RUN) python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

env-hippylib: $(PEER_READY)

# Importing hIPPYlib compiles its C++ parts.
$(PEER_READY): environment-hippylib.yml
	sh scripts/build-env.sh $< "$(PEER)"
	PATH="$(PEER)/bin:$$PATH" DIJITSO_CACHE_DIR="$(PEER)/forms" CXX=c++ python -c "import hippylib"
	touch $@

demo: $(READY)
	$(RUN) icesheet-inverse init demo/ice --overwrite
	$(RUN) mpirun -n 2 icesheet-inverse invert demo/ice/case.toml -o demo/ice/result --overwrite
	$(RUN) aquifer-inverse init demo/aquifer --overwrite
	$(RUN) mpirun -n 2 aquifer-inverse invert demo/aquifer/case.toml -o demo/aquifer/result --overwrite

# On a busy machine, mpirun may report an abort by the signal that ended another rank.
ALONE := tests/core/test_parallel.py tests/fem/test_machine_failures.py

test: $(READY)
	$(RUN) python -m pytest -n 2 --dist loadfile $(addprefix --ignore=,$(ALONE))
	$(RUN) python -m pytest $(ALONE)

lint: $(READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

verify: $(READY)
	$(RUN) python -m pytest -m slow -s

# A layer on top of .conda/, with each library at the lower bound that setup.cfg states.
test-oldest: $(READY)
	$(RUN) python -m venv --clear --system-site-packages build/oldest
	ln -s $(foreach program,mpirun hydra_pmi_proxy mf6 cc,"$(ENV)/bin/$(program)") build/oldest/bin/
	$(RUN) build/oldest/bin/pip install --quiet $$(sed -n 's/^    \(.*\)>=/\1==/p' setup.cfg)
	$(RUN) build/oldest/bin/pip install --quiet --no-deps --no-build-isolation --editable .
	$(RUN) build/oldest/bin/python -m pytest

# ONLY="slab glen" picks by name, here and in bench-peer.
crosscheck: $(READY) $(PEER_READY)
	$(RUN) python benchmarks/peer/crosscheck.py $(ONLY)

bench-peer: $(READY) $(PEER_READY)
	$(RUN) python benchmarks/peer/bench.py $(ONLY)

.ttim/.installed: | $(READY)
	$(RUN) python -m pip install --quiet --upgrade --target .ttim ttim==0.8.0
	touch $@

bench-ttim: $(READY) .ttim/.installed
	$(RUN) python benchmarks/peer/pumping_tests.py

bench: bench-peer bench-ttim
	$(RUN) python benchmarks/peer/many_data.py
	$(RUN) python benchmarks/verbs.py
	$(RUN) python benchmarks/slab.py
	$(RUN) python benchmarks/twins.py
	$(RUN) python benchmarks/figures.py
	$(RUN) python benchmarks/control_variate.py
	$(RUN) python benchmarks/reading.py
	$(RUN) python benchmarks/schedules.py
	$(RUN) python benchmarks/freyberg.py time
	$(RUN) python benchmarks/stokes_block.py
	$(RUN) python benchmarks/scaling_model.py
	$(RUN) python benchmarks/ice_stream.py
	$(RUN) python benchmarks/calibration.py
	$(RUN) python benchmarks/corrected.py
	$(RUN) python benchmarks/real_glaciers.py
	$(RUN) mpirun -n 2 python benchmarks/wrong_models.py

figures: $(READY)
	$(RUN) mpirun -n 2 icesheet-inverse reproduce -o figures/ice --overwrite
	$(RUN) mpirun -n 2 aquifer-inverse reproduce -o figures/aquifer --overwrite

gallery: figures
	$(RUN) python scripts/gallery.py

meshes: $(patsubst meshes/%.geo,build/meshes/%.msh,$(wildcard meshes/*.geo))

build/meshes/%.msh: meshes/%.geo $(READY)
	mkdir -p $(@D)
	$(RUN) gmsh -2 -v 2 $< -o $@

docker:
	sh docker/build.sh
