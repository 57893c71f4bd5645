#![no_main]

dhara_fuzz::fuzz!(logins);
