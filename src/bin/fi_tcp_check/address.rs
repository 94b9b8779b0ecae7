//! Shows which address a job would publish, and why.

use tcp_fi::for_check::iface::{self, Choice, Interface};

use crate::report::{show, show_all};

/// A Kubernetes node has thousands of addresses.
const MAX_LISTED: usize = 8;

fn name(interface: &Interface) -> String {
    format!("{}, {}", interface.name, interface.addr.ip())
}

/// `text` is the value of `FI_TCP_IFACE`.
pub fn explain(choice: &Choice, text: Option<&str>) {
    let Some((chosen, others)) = choice.survey.offered.split_first() else {
        return;
    };
    show("interface", name(chosen));
    let by = match choice.is_restricted {
        true => "first of those that FI_TCP_IFACE selects",
        false => "the most likely to reach other hosts",
    };
    show("chosen as", format_args!("{by}: {}", chosen.merit));

    let cards = iface::cards(text, chosen.addr);
    show_all("stripes over", cards.iter().map(name));

    let is_unused = |own: &&Interface| cards.iter().all(|card| card.addr != own.addr);
    let others = others
        .iter()
        .filter(is_unused)
        .map(|own| (own, lost_to(chosen, own)));
    let withheld = choice.survey.withheld.iter();
    let passed = others.chain(withheld.map(|(own, why)| (own, why.to_string())));
    let passed = passed.filter(|(own, _)| !own.addr.ip().is_loopback());
    let mut lines = Vec::from_iter(passed.map(|(own, why)| format!("{}: {why}", name(own))));
    if lines.len() > MAX_LISTED {
        let rest = lines.drain(MAX_LISTED..).count();
        lines.push(format!("and {rest} more"));
    }
    show_all("passed over", lines);
    if chosen.is_internal() {
        show(
            "note",
            "other hosts cannot reach this address, so a job can use only this node",
        );
    }
}

fn lost_to(chosen: &Interface, other: &Interface) -> String {
    let (won, lost) = (chosen.merit, other.merit);
    let reason = match () {
        () if won.reach != lost.reach || won.is_fleeting != lost.is_fleeting => "",
        () if won.speed > lost.speed => "; slower",
        () if chosen.addr.is_ipv4() && other.addr.is_ipv6() => "; IPv4 comes first",
        () => "; FI_TCP_IFACE can put it first",
    };
    format!("{lost}{reason}")
}
