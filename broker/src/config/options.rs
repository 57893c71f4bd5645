//! Parses the values of the options: addresses, sizes and counts.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use bytesize::{ByteSize, MIB};

use super::suggest::clip;

/// The longest name that DNS allows.
const MAX_HOST_BYTES: usize = 253;

/// A `HOST:PORT` to bind. Port 0 lets the kernel choose.
pub(super) fn listen(text: &str) -> Result<String> {
    split_address(text)?;
    Ok(text.to_owned())
}

/// A `HOST:PORT` that another host could connect to.
pub(super) fn advertise(text: &str) -> Result<(String, u16)> {
    let (host, port) = split_address(text)?;
    let unspecified = host
        .parse::<IpAddr>()
        .is_ok_and(|ip| ip.to_canonical().is_unspecified());
    // Resolvers read "0" and "0.0" as 0.0.0.0 too.
    let zeroes = host.chars().all(|c| c == '0' || c == '.');
    ensure!(
        !unspecified && !zeroes,
        "{host} is a wildcard, which nobody can connect to; give this host's name or address"
    );
    ensure!(port != 0, "nobody can connect to port 0");
    Ok((host.to_owned(), port))
}

pub(super) fn split_address(text: &str) -> Result<(&str, u16)> {
    let form = || {
        format!(
            "expected HOST:PORT, such as 127.0.0.1:9092 or [::1]:9092, not {:?}",
            clip(text)
        )
    };
    let (host, port) = text.rsplit_once(':').with_context(form)?;
    let port = port.parse().ok().with_context(form)?;
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    match host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
    {
        Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => Ok((ip, port)),
        None if (1..=MAX_HOST_BYTES).contains(&host.len()) && host.bytes().all(in_name) => {
            Ok((host, port))
        }
        _ => bail!(form()),
    }
}

pub(super) fn memory(text: &str) -> Result<u64> {
    match text.parse::<ByteSize>() {
        Ok(size) if size.as_u64() >= MIB => Ok(size.as_u64()),
        _ => bail!(
            "expected a size with its unit, such as 256MiB or 4GiB, not {:?}",
            clip(text)
        ),
    }
}

pub(super) fn integer<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Result<T> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number
        .and_then(|number| T::try_from(number).ok())
        .with_context(|| {
            format!(
                "expected an integer from {} to {}, not {:?}",
                range.start(),
                range.end(),
                clip(text)
            )
        })
}

pub(super) fn not_empty(text: &str) -> Result<String> {
    ensure!(!text.is_empty(), "the value is empty");
    Ok(text.to_owned())
}

pub(super) fn switch(text: &str) -> Result<bool> {
    (text.to_ascii_lowercase().parse().ok())
        .with_context(|| format!("expected true or false, not {:?}", clip(text)))
}

/// Parses `ADDRESS:COUNT`.
pub(super) fn address_and_count(text: &str) -> Option<(IpAddr, usize)> {
    let (address, count) = text.rsplit_once(':')?;
    let address: IpAddr = address.trim_matches(['[', ']']).parse().ok()?;
    Some((address.to_canonical(), count.parse().ok()?))
}
