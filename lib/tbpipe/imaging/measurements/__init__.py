"""Interpretable measurements in mL, mm and HU. `lungs.measure_lungs` computes all of them."""
