"""DICOM: scans, structures, dose and registrations. pydicom and highdicom are imported only once a file needs them."""
