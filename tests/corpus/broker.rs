//! A Rust message broker.
use std::collections::HashMap;
use std::sync::mpsc::{channel, Sender};
use std::{env, process, thread, time::Duration};

const MESSAGE_BYTES: usize = 4000;
const MAX_ENTRIES: u64 = 3000;

#[inline(never)]
fn record_message(seen: &mut HashMap<u64, String>, id: u64) {
    seen.insert(id, "m".repeat(MESSAGE_BYTES)); // cause: rust-map
}

#[inline(never)]
fn publish(queue: &Sender<Vec<u8>>) {
    queue.send(vec![7; MESSAGE_BYTES]).unwrap(); // cause: rust-backlog
}

fn main() {
    let case = env::args().nth(1).expect("the name of a case");
    let (queue, backlog) = channel();
    let mut seen = HashMap::new();
    let (mut id, mut leaked) = (MAX_ENTRIES, 0);
    (1..=MAX_ENTRIES).for_each(|old| record_message(&mut seen, old));
    for _ in 0..6000 {
        for _ in 0..12 {
            id += 1;
            record_message(&mut seen, id);
            publish(&queue);
            if case == "rust-map" {
                leaked += MESSAGE_BYTES;
            } else {
                seen.remove(&(id - MAX_ENTRIES));
            }
            if case == "rust-backlog" && id % 4 != 0 {
                leaked += MESSAGE_BYTES;
            } else {
                backlog.recv().unwrap();
            }
        }
        println!("{} {}", process::id(), leaked);
        thread::sleep(Duration::from_millis(50));
    }
}
