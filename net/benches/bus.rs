//! A micro-benchmark of the bus: `cargo bench -p dhara-net`.

use std::thread;
use std::time::Duration;

use dhara_net::bus::{self, Endpoint};
use divan::Bencher;
use divan::counter::ItemsCount;

/// `None` ends the echo.
type Message = Option<u64>;

fn main() {
    divan::main();
}

/// Sleeps until there is a message.
fn receive(endpoint: &mut Endpoint<Message>, messages: &mut Vec<Message>) {
    let before = messages.len();
    endpoint.receive(messages);
    while messages.len() == before {
        endpoint.wait(None, Duration::from_secs(1));
        endpoint.receive(messages);
    }
}

/// A burst of messages to a thread that sleeps between bursts, and back.
#[divan::bench(args = [1, 16, 256], sample_count = 2000)]
fn round_trip(bencher: Bencher, burst: usize) {
    let mut endpoints = bus::connect::<Message>(2).unwrap();
    let (mut far, mut near) = (endpoints.remove(1), endpoints.remove(0));
    let echo = thread::spawn(move || {
        let mut messages = Vec::new();
        while !messages.contains(&None) {
            messages.drain(..).for_each(|message| far.send(0, message));
            far.flush();
            receive(&mut far, &mut messages);
        }
    });
    let mut answers = Vec::new();
    bencher.counter(ItemsCount::new(burst)).bench_local(|| {
        (0..burst as u64).for_each(|number| near.send(1, Some(number)));
        near.flush();
        answers.clear();
        while answers.len() < burst {
            receive(&mut near, &mut answers);
        }
    });
    near.send(1, None);
    near.flush();
    echo.join().unwrap();
}
