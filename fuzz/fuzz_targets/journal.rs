#![no_main]

matip_fuzz::target!(journal);
