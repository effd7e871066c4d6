"""How each library's objects and settings reach a worker. A file is loaded once its library is."""

MODULES = {
    "sys": ["_pickling.reducers", "_recipes.settings"],
    "numpy": ["_recipes.numpy"],
    "torch": ["_torch.tensors", "_torch.state"],
    "pyarrow": ["_recipes.arrow"],
    "lightning": ["_recipes.lightning"],
    "pytorch_lightning": ["_recipes.lightning"],
    "tqdm": ["_recipes.tqdm"],
    "h5py": ["_recipes.hdf5"],
    "lmdb": ["_recipes.lmdb"],
    "sqlite3": ["_recipes.sqlite"],
}
