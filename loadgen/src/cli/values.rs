//! The kinds of value that flags take.

use std::time::Duration;

use clap::builder::RangedI64ValueParser;

pub fn count() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=1_000_000)
}

pub fn address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("write it as HOST:PORT, such as 127.0.0.1:9092"),
    }
}

pub fn time(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    match dhara_net::duration::parse(text)? {
        time if time <= YEAR => Ok(time),
        _ => Err("it must not exceed a year".to_owned()),
    }
}

pub fn positive_time(text: &str) -> Result<Duration, String> {
    let time = Some(time(text)?).filter(|time| !time.is_zero());
    time.ok_or_else(|| "it must be more than zero".to_owned())
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    (size.map(|size| size.as_u64())).map_err(|_| "write a size, such as 100, 1KiB or 3GB")
}

pub fn positive_size(text: &str) -> Result<u64, &'static str> {
    (size(text).ok().filter(|&size| size > 0))
        .ok_or("write a size above zero, such as 100, 1KiB or 3GB")
}

pub fn setting(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("write it as NAME=VALUE, such as segment.bytes=16777216"),
    }
}
