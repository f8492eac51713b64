# hIPPYlib needs legacy FEniCS, whose UFL cannot share an environment with DOLFINx's.
name: geobayes-hippylib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - fenics-dolfin=2019.1
  - mpich
  - libblas=*=*openblas
  - cxx-compiler  # FEniCS compiles forms at run time
  - scipy
  - matplotlib-base
  - pip
  - pip:
      - hippylib==3.2.*
