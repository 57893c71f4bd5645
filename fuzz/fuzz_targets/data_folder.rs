#![no_main]

dhara_fuzz::fuzz!(data_folder);
