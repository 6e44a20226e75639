"""File formats: NIfTI, DICOM, NRRD and MetaImage readers, tables, arrays and atomic writes."""
