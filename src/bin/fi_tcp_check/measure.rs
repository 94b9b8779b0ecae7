//! The leading side of an exchange through the provider, and what it reports.

use std::ffi::CStr;
use std::net::SocketAddr;
use std::time::Duration;

use tcp_fi::for_check::Result;
use tcp_fi::for_check::ext::{
    FI_TCP_PEER_AUTHENTICATED, FI_TCP_PEER_EXTENDED, fi_tcp_peer_stats_v2,
};

use crate::fabric::Endpoint;
use crate::report::show;
use crate::transfer::Client;

/// Checks a transfer to `server` and back, and with `measures` reports on the connection.
pub fn lead(
    endpoint: &mut Endpoint,
    server: SocketAddr,
    timeout: Duration,
    measures: bool,
) -> Result<()> {
    let mut client = Client::greet(endpoint, server, timeout)?;
    client.verify()?;
    if measures {
        report(&mut client)?;
    }
    client.finish()
}

fn report(client: &mut Client<'_>) -> Result<()> {
    let stats = client.stats()?;
    let flags = stats.v1.flags;
    let either = |flag, yes, no| if flags & flag != 0 { yes } else { no };
    show(
        "authentication",
        either(FI_TCP_PEER_AUTHENTICATED, "the keys match", "off"),
    );
    let cipher = stats.cipher.map(|byte| byte as u8);
    match CStr::from_bytes_until_nul(&cipher).unwrap_or_default() {
        cipher if cipher.is_empty() => show("encryption", "off"),
        cipher => show("encryption", cipher.to_string_lossy()),
    }
    let off = "off (FI_TCP_EXTENSIONS=0 on either side)";
    show("extensions", either(FI_TCP_PEER_EXTENDED, "on", off));
    let latency = client.latency()?.as_secs_f64() * 1e6;
    show(
        "latency",
        format_args!("{latency:.1} us one way (8 B, median)"),
    );
    let bandwidth = client.bandwidth()? / 1e6;
    show(
        "bandwidth",
        format_args!("{bandwidth:.1} MB/s (1 MiB messages)"),
    );
    let fi_tcp_peer_stats_v2 { streams, cards, .. } = client.stats()?;
    let plural = if cards == 1 { "" } else { "s" };
    show(
        "streams",
        format_args!("{streams}, over {cards} card{plural}"),
    );
    Ok(())
}
