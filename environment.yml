name: geobayes
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - fenics-dolfinx=0.11
  - petsc=*=real*
  - petsc4py>=3.24
  - mpi4py>=4
  - mpich>=4
  - h5py=*=mpi_mpich*
  - libblas=*=*openblas
  - c-compiler  # DOLFINx compiles forms at run time
  - numpy>=2,<3
  - scipy>=1.15,<2
  - matplotlib-base>=3.9,<4
  - pydantic>=2.12,<3
  - python-gmsh>=4.13,<5
  - shapely>=2,<3
  - arviz>=1,<2
  - h5netcdf>=1.5,<2
  - jinja2>=3.1,<4
  - simpleeval>=1,<2
  - threadpoolctl>=3.5,<4
  - tqdm>=4.66,<5
  # Building and checking
  - pip
  - setuptools>=70
  - pytest>=8
  - modflow6>=6.5  # the aquifer is tested against it
  - flopy>=3.8
  - hypothesis>=6.100
  - ruff>=0.16,<0.17
  - mypy>=1.20,<1.21
