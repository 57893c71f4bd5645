#![no_main]

dhara_fuzz::fuzz!(controller);
