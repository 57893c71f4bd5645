//! `--listen` and `--advertise`: where clients come in, and by which scheme.

use anyhow::{Context, Result, ensure};
use dhara_replication::controller::MAX_ENDPOINTS;
use dhara_replication::metadata::Scheme;

use super::options;
use super::suggest::clip;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub scheme: Scheme,
    /// `HOST:PORT`, with an IPv6 address in brackets. Port 0 lets the kernel choose.
    pub bind: String,
    /// Never a wildcard. An IPv6 address has no brackets, as in Metadata.
    pub advertise: Option<(String, u16)>,
}

impl Listener {
    pub(super) fn plain(bind: String) -> Self {
        Self {
            scheme: Scheme::Plaintext,
            bind,
            advertise: None,
        }
    }
}

/// Parses `[SCHEME://]HOST:PORT,...`. As in Kafka, a scheme with no host listens everywhere.
pub(super) fn listen(text: &str) -> Result<Vec<Listener>> {
    let mut listeners = Vec::<Listener>::new();
    for entry in text.split(',').map(str::trim) {
        let (scheme, address) = split_scheme(entry)?;
        let everywhere = if entry.contains("://:") {
            "0.0.0.0"
        } else {
            ""
        };
        let bind = options::listen(&format!("{everywhere}{address}"))?;
        match listeners
            .iter()
            .find(|it| it.bind == bind && !bind.ends_with(":0"))
        {
            Some(other) => ensure!(
                other.scheme == scheme,
                "two listeners have the address {bind}"
            ),
            None => listeners.push(Listener {
                scheme,
                ..Listener::plain(bind)
            }),
        }
        ensure!(
            listeners.len() <= MAX_ENDPOINTS,
            "a node has at most {MAX_ENDPOINTS} listeners"
        );
    }
    Ok(listeners)
}

/// Gives each address to the next listener of its scheme. Of any further ones, the last wins.
pub(super) fn advertise(text: &str, listeners: &mut [Listener]) -> Result<()> {
    for entry in text.split(',').map(str::trim) {
        let (scheme, address) = split_scheme(entry)?;
        let mut alike = Vec::from_iter(listeners.iter_mut().filter(|it| it.scheme == scheme));
        let place =
            (alike.iter().position(|it| it.advertise.is_none())).or(alike.len().checked_sub(1));
        let place = place.with_context(|| {
            let (entry, scheme) = (clip(entry), scheme.name());
            format!("{entry:?} is for a {scheme} listener, and --listen gives none. Give both the same scheme")
        })?;
        alike[place].advertise = Some(options::advertise(address)?);
    }
    Ok(())
}

fn split_scheme(entry: &str) -> Result<(Scheme, &str)> {
    let Some((name, address)) = entry.split_once("://") else {
        return Ok((Scheme::Plaintext, entry));
    };
    let scheme = (Scheme::ALL.into_iter()).find(|it| it.name().eq_ignore_ascii_case(name));
    let known = Scheme::ALL.map(Scheme::name).join(", ");
    let scheme =
        scheme.with_context(|| format!("a scheme is one of {known}, not {:?}", clip(name)))?;
    Ok((scheme, address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advertised_addresses_go_to_the_listeners_of_their_scheme_in_turn() {
        let mut all = listen("a:1, ssl://:2,SSL://b:3,a:1,SASL_SSL://c:4").unwrap();
        advertise("SSL://x:2,y:9,SSL://z:3,PLAINTEXT://y:1", &mut all).unwrap();
        let told = |it: &Listener| format!("{} {} {:?}", it.scheme.name(), it.bind, it.advertise);
        assert_eq!(
            Vec::from_iter(all.iter().map(told)),
            [
                r#"PLAINTEXT a:1 Some(("y", 1))"#,
                r#"SSL 0.0.0.0:2 Some(("x", 2))"#,
                r#"SSL b:3 Some(("z", 3))"#,
                "SASL_SSL c:4 None",
            ]
        );
    }
}
