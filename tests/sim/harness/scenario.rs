//! Engines that talk to each other, through rounds of changing weather.

use std::time::Duration;

use tcp_fi::for_simulation::engine::Engine;

use super::dice::Dice;
use super::process::Mode;
pub use super::world::Tally;
use super::world::{Stage, Weather, World};

const ROUNDS: usize = 3;

impl World {
    /// One thing that an application, the network or the clock does.
    pub fn act(&mut self) {
        let node = self.dice.below(self.nodes.len());
        match self.dice.below(64) {
            0..=17 => self.transmit(),
            18..=27 => self.receive(),
            28..=35 => _ = self.pump(),
            36..=40 => self.network.trickle(),
            41..=44 => self.nodes[node].call(Engine::turn),
            45 => self.nodes[node].call(Engine::full_turn),
            46 => (0..self.dice.size(200)).for_each(|_| _ = self.pump()),
            47 => (0..12).for_each(|_| self.act_in_burst()),
            48 | 49 => {
                let time = Duration::from_micros(self.dice.below(3000) as u64);
                self.network.wait(time);
            }
            50 => self.cancel_transmit(),
            51 if !self.posted.is_empty() => {
                let id = self.dice.below(self.posted.len());
                self.cancel_receive(id);
            }
            52 => _ = self.claim(),
            53 if !self.one_way => self.close_any_region(),
            54 | 55 => self.check_budget(),
            56 if !self.rdm && self.endpoints.len() < 16 => self.connect(),
            57..=60 => _ = self.answer_request(),
            61 | 62 => self.disturb(),
            56 if self.resets && self.dice.one_in(2) => {
                self.network.reset_all(&self.nodes[node].host)
            }
            56 | 63 if self.resets => self.network.reset_any(),
            _ => {}
        }
        self.reap();
    }

    fn act_in_burst(&mut self) {
        self.transmit();
        self.reap();
    }

    fn disturb(&mut self) {
        match self.dice.below(10) {
            _ if self.one_way => {}
            9 if matches!(self.weather, Weather::Churn | Weather::Lossy) => self.exit(),
            0..=2 if self.weather >= Weather::Closing => self.close_something(),
            3 if self.weather >= Weather::Churn => self.open_places(),
            4 | 5 if self.weather >= Weather::Churn => self.remove_address(),
            6 if self.weather >= Weather::Lossy => self.network.reset_any(),
            7 if self.weather >= Weather::Lossy => self.network.cut_any(),
            8 if self.weather == Weather::Lossy => self.crash(),
            _ => {}
        }
    }
}

/// Says what kind of world has failed.
impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let (weather, rdm, resets) = (self.weather, self.rdm, self.resets);
            eprintln!("{weather:?} weather, RDM: {rdm}, resets: {resets}");
            for settings in self.nodes.iter().map(|node| &node.settings) {
                let (streams, stripe) = (settings.min_streams, settings.stripe_size);
                let (cards, tls) = (self.has_cards, settings.encrypt);
                eprintln!("{streams} streams of {stripe}, cards: {cards}, TLS: {tls}");
            }
            for (index, endpoint) in self.endpoints.iter().enumerate() {
                let (node, place, stage) = (endpoint.node, endpoint.place, endpoint.stage);
                let extensions = self.nodes[node].settings.extensions;
                eprintln!(
                    "{index}: node {node}, extensions: {extensions}, place {place}, {stage:?}"
                );
                if stage != Stage::Closed {
                    eprintln!(
                        "   {:?}",
                        self.nodes[node].process.stop().report(endpoint.id)
                    );
                }
            }
            for node in &self.nodes {
                eprintln!("{}", node.process.describe());
            }
            self.network.describe();
        }
    }
}

/// Runs one simulation, and panics if it goes wrong.
pub fn run(seed: u64) -> Tally {
    let mut dice = Dice::Seeded(seed);
    let nodes = dice.pick(&[2, 2, 2, 3, 1]);
    let mut world = World::new(dice, nodes, false);
    world.add_middleboxes();
    for _ in 0..ROUNDS {
        let weathers = [
            Weather::Calm,
            Weather::Closing,
            Weather::Churn,
            Weather::Lossy,
        ];
        let weather = world.dice.pick(&weathers);
        world.set_weather(weather);
        world.open_places();
        if !world.rdm {
            world.connect();
            world.rest(World::answer_request);
        }
        let steps = world.dice.pick(&[10, 60, 200]);
        (0..steps).for_each(|_| world.act());
        let extended = world.nodes.iter().all(|node| node.settings.extensions);
        if world.weather == Weather::Calm && extended && !world.obstacles {
            world.rest(World::answer_request);
            world.check_budget();
            world.check_nothing_is_held_up();
        }
        world.finish_round();
    }
    world.tear_down();
    std::mem::take(&mut world.tally)
}

/// The first process has sent to another for a while, which only receives.
fn one_way(seed: u64, prepare: impl FnOnce(&mut World)) -> World {
    let mut world = World::new(Dice::Seeded(seed), 2, false);
    world.one_way = true;
    world.set_weather(Weather::Churn);
    prepare(&mut world);
    world.open_places();
    for _ in 0..if world.rdm { 0 } else { 4 } {
        world.connect();
    }
    world.rest(World::answer_request);
    (0..world.dice.size(1500)).for_each(|_| world.act());
    world
}

/// A sender under manual progress posts a last burst and makes no further call. Its thread must
/// still deliver every inject.
pub fn run_absent(seed: u64) -> Tally {
    let mut world = one_way(seed, |world| {
        if let Some(context) = world.nodes[0].shared {
            world.drop_context(context);
        }
        world.restart(0, Some(Mode::Manual));
    });
    world.nodes[0].process.leave();
    (0..world.dice.size(100)).for_each(|_| world.transmit());
    world.reap();
    let waiting = world.undelivered_injects().count();
    (0..waiting).for_each(|_| world.note("an inject left to the thread"));
    let deadline = world.network.now() + Duration::from_secs(60);
    while world.undelivered_injects().count() > 0 {
        let goes_on = world.step(World::serve) && world.network.now() < deadline;
        let stuck = world.undelivered_injects().next().filter(|_| !goes_on);
        assert!(stuck.is_none(), "it needs a call of its sender: {stuck:?}");
    }
    world.kill(0);
    world.finish_round();
    world.tear_down();
    std::mem::take(&mut world.tally)
}

/// A sender is killed. All that has completed must arrive.
pub fn run_one_way(seed: u64) -> Tally {
    let mut world = one_way(seed, |_| {});
    // The receiver computes, while the sender fills the buffers between them.
    for _ in 0..world.dice.size(400) {
        world.transmit();
        world.nodes[0].call(Engine::full_turn);
        world.network.trickle();
        world.reap();
    }
    if world.network.holds_unsent() {
        world.note("a kill with bytes unsent");
    }
    world.kill(0);
    world.finish_round();
    world.tear_down();
    std::mem::take(&mut world.tally)
}
