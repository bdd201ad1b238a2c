#![no_main]

matip_fuzz::target!(matip);
