#![no_main]

matip_fuzz::target!(archive);
