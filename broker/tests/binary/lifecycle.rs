//! Starting and stopping.

use crate::broker::{Broker, scratch};

#[test]
fn sigterm_stops_the_broker_cleanly() {
    let folder = scratch();
    let broker = Broker::start(folder.path(), &[]);
    broker.connect();
    assert!(broker.stop().success());
}
