//! Two ends of a bundle, while lanes come and go at any moment.

use std::io::ErrorKind;
use std::sync::Arc;

use tcp_fi::for_simulation::engine::Carrier;
use tcp_fi::for_simulation::mem::{Gather, Scatter, Target};
use tcp_fi::for_simulation::net::{Net, Registration, Stream};
use tcp_fi::for_simulation::transport::{Bundle, Lane, Role};

use crate::harness::dice::Dice;
use crate::harness::net::Network;

fn byte(offset: usize) -> u8 {
    (offset % 251) as u8
}

struct End {
    net: Arc<dyn Net>,
    role: Role,
    carrier: Carrier,
    written: usize,
    received: usize,
    /// How it has ended.
    end: Option<Result<(), ErrorKind>>,
    narrowed: usize,
}

impl End {
    fn new(net: Arc<dyn Net>, role: Role, stream: Box<dyn Stream>) -> Self {
        let registration = Registration::new(&net, stream.descriptor(), 0).unwrap();
        Self {
            net,
            role,
            carrier: Carrier::Single(Some(registration), stream),
            written: 0,
            received: 0,
            end: None,
            narrowed: 0,
        }
    }

    fn add(&mut self, stream: Box<dyn Stream>, stripe: usize) {
        let registration = Registration::new(&self.net, stream.descriptor(), 0).unwrap();
        let offsets = (self.written as u64, self.received as u64);
        (self.carrier).widen(Bundle::new(self.role, offsets, stripe), self.role, 0);
        let lane = Lane::new((stream, registration), self.role, 0, Some(Arc::default()));
        self.carrier.bundle_mut().unwrap().add(lane);
    }

    fn poll(&mut self) {
        let mut events = Vec::new();
        self.net.poll(&mut events);
        if let Some(bundle) = self.carrier.bundle_mut() {
            events.iter().for_each(|event| _ = bundle.note(event));
            bundle.tend();
            bundle.shed();
        }
        self.narrowed += usize::from(self.carrier.narrow().is_some());
    }

    fn write(&mut self, len: usize) {
        let bytes = Vec::from_iter((self.written..self.written + len).map(byte));
        let mut gather = Gather::default();
        bytes
            .chunks(len.div_ceil(3))
            .for_each(|part| gather.push_bytes(part));
        match self.carrier.send(&gather) {
            Ok(count) => self.written += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => _ = self.end.get_or_insert(Err(error.kind())),
        }
    }

    /// Returns whether it has read anything.
    fn read(&mut self, direct: usize, ahead: usize) -> bool {
        let (mut first, mut rest) = (Vec::with_capacity(direct), vec![0; ahead]);
        match (self.carrier).recv(Scatter::new(Target::Bytes(&mut first), direct, &mut rest)) {
            Ok(0) => _ = self.end.get_or_insert(Ok(())),
            Ok(count) => {
                let expected = (self.received..self.received + count).map(byte);
                assert!(first.into_iter().chain(rest).take(count).eq(expected));
                self.received += count;
                return true;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => _ = self.end.get_or_insert(Err(error.kind())),
        }
        false
    }
}

/// Both ends after a while, in which perhaps a connection `is_reset`.
fn run(seed: u64, is_reset: bool) -> (Network, [End; 2]) {
    let mut dice = Dice::Seeded(seed);
    let network = Network::new(seed, dice.pick(&[5, 100, 4096]));
    let (stripe, steps) = (dice.pick(&[1, 64, 4096]), dice.size(3000));
    let hosts = [1, 2].map(|host| network.host([10, 0, 0, host].into()));
    let [near, far] = network.pair(&hosts);
    let mut ends = [
        End::new(hosts[0].clone(), Role::Dialler, near),
        End::new(hosts[1].clone(), Role::Acceptor, far),
    ];
    let reset_at = dice.below(steps + 1);
    for step in 0..steps {
        let end = &mut ends[dice.below(2)];
        match dice.below(100) {
            _ if end.end.is_some() => break,
            _ if is_reset && step == reset_at => network.reset_any(),
            0..=24 => end.write(1 + dice.size(600)),
            25..=54 => _ = end.read(dice.size(300), 1 + dice.size(300)),
            55..=74 => end.poll(),
            75..=94 => _ = network.flow(),
            95 if dice.one_in(3) => {
                let [near, far] = network.pair(&hosts);
                ends[1].add(far, stripe);
                // The dialler may have given up before the response.
                if !dice.one_in(5) {
                    ends[0].add(near, stripe);
                }
            }
            _ => {
                if let Some(bundle) = ends[0].carrier.bundle_mut() {
                    bundle.retire(dice.below(bundle.lanes().len()));
                    bundle.settle();
                }
            }
        }
    }
    (network, ends)
}

fn drain(network: &Network, ends: &mut [End; 2]) {
    let mut quiet = 0;
    while quiet < 4 {
        let mut is_busy = network.flow();
        for end in &mut *ends {
            end.poll();
            is_busy |= end.end.is_none() && end.read(100, 100);
        }
        quiet = if is_busy { 0 } else { quiet + 1 };
    }
}

#[test]
fn the_stream_arrives_whole_and_then_ends() {
    let mut narrowed = 0;
    for seed in 0..1500 {
        let (network, mut ends) = run(seed, false);
        ends.iter_mut().for_each(|end| end.carrier.finish());
        drain(&network, &mut ends);
        for (end, other) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
            assert_eq!(
                (end.received, end.end),
                (other.written, Some(Ok(()))),
                "seed {seed}"
            );
            narrowed += end.narrowed;
        }
    }
    assert!(narrowed > 50, "{narrowed} bundles have become plain again");
}

/// Resuming needs both: the sender keeps only the rest, and an end would close the session.
#[test]
fn a_reset_leaves_all_that_is_acknowledged_readable_and_is_never_taken_for_the_end() {
    let mut failed = 0;
    for seed in 0..3000 {
        let (network, mut ends) = run(seed, true);
        if seed % 2 == 0 {
            drain(&network, &mut ends);
        }
        for end in &mut ends {
            assert_ne!(end.end, Some(Ok(())), "seed {seed}");
            failed += usize::from(end.end.is_some());
            end.carrier.freeze();
            while end.read(100, 100) {}
        }
        for (end, other) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
            let acked = other.written.saturating_sub(other.carrier.unacked());
            assert!(end.received >= acked, "seed {seed}");
        }
    }
    assert!(failed > 500, "{failed} ends have seen a failure");
}

/// The acceptor may have left the last lane for the one that has failed.
#[test]
fn a_bundle_in_doubt_does_not_become_plain() {
    let network = Network::new(1, 4096);
    let hosts = [1, 2].map(|host| network.host([10, 0, 0, host].into()));
    let [near, far] = network.pair(&hosts);
    let mut ends = [
        End::new(hosts[0].clone(), Role::Dialler, near),
        End::new(hosts[1].clone(), Role::Acceptor, far),
    ];
    let [near, far] = network.pair(&hosts);
    ends[1].add(far, 64);
    ends[0].add(near, 64);
    drain(&network, &mut ends);
    // Both begin open chunks on the lane that has joined, and the dialler has yet to notice.
    ends[0].carrier.bundle_mut().unwrap().settle();
    for side in [0, 1] {
        while ends[1 - side].received == 0 {
            ends[side].write(1);
            network.flow();
            ends[1 - side]
                .carrier
                .bundle_mut()
                .unwrap()
                .assume_readable(false);
            ends[1 - side].read(0, 100);
        }
    }
    let [near, mut far] = network.pair(&hosts);
    ends[0].add(near, 64);
    far.reset();
    drain(&network, &mut ends);
    ends[1].carrier.finish();
    drain(&network, &mut ends);
    assert_eq!(ends[0].end, Some(Err(ErrorKind::ConnectionReset)));
}

#[test]
fn arbitrary_bytes_on_a_lane_never_give_more_than_they_are() {
    for seed in 0..2000 {
        let (mut dice, network) = (Dice::Seeded(seed), Network::new(seed, 4096));
        let hosts = [1, 2].map(|host| network.host([10, 0, 0, host].into()));
        let ([_first, far], [stranger, lane]) = (network.pair(&hosts), network.pair(&hosts));
        let mut end = End::new(hosts[1].clone(), Role::Acceptor, far);
        end.add(lane, 64);
        let mut bytes = vec![dice.pick(b"LLLx")];
        for _ in 0..4 {
            bytes.extend(dice.pick(&[0, 0, 5, 10, u64::MAX - 1]).to_be_bytes());
            bytes.extend(dice.pick(&[0, 5, 5, u32::MAX]).to_be_bytes());
            let len = dice.pick(&[0, 5, 5, 9]);
            bytes.extend(dice.bytes(len));
        }
        network.force(&*stranger, &bytes);
        let mut total = 0;
        for _ in 0..40 {
            network.flow();
            end.poll();
            total += (end
                .carrier
                .recv(Scatter::new(Target::Nowhere, 0, &mut [0; 7])))
            .unwrap_or(0);
        }
        assert!(total + 13 <= bytes.len() && (total == 0 || bytes[0] == b'L'));
    }
}
