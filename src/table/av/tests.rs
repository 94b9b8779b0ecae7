use super::*;

fn peer(port: u16) -> SocketAddr {
    ([10, 0, 0, 1], port).into()
}

fn insert(table: &AvTable, port: u16) -> u64 {
    table.insert(peer(port), InsertOptions::default()).unwrap()
}

fn unique(test: &str) -> String {
    format!(
        "{test}-{}-{}",
        std::process::id(),
        getrandom::u64().unwrap()
    )
}

fn files(name: &str) -> Vec<std::path::PathBuf> {
    let paths = std::fs::read_dir("/dev/shm")
        .unwrap()
        .map(|file| file.unwrap().path());
    paths
        .filter(|path| path.to_string_lossy().ends_with(name))
        .collect()
}

#[test]
fn repeats_are_counted_and_the_lowest_free_index_is_reused() {
    for table in [
        AvTable::new(),
        AvTable::named(&unique("a/b"), false, 0).unwrap(),
    ] {
        assert_eq!([1, 2, 3, 1].map(|port| insert(&table, port)), [0, 1, 2, 0]);
        assert_eq!(table.remove(0), Ok(None));
        assert_eq!(table.remove(0), Ok(Some(peer(1))));
        assert_eq!(table.remove(2), Ok(Some(peer(3))));
        assert_eq!(table.remove(0), Err(Errno::INVAL));
        assert_eq!((table.get(0), table.source(peer(1).into())), (None, None));
        assert_eq!([4, 5, 6].map(|port| insert(&table, port)), [0, 2, 3]);
    }
}

#[test]
fn a_second_opener_sees_every_change() {
    let name = unique("shared");
    let writer = AvTable::named(&name, false, 4).unwrap();
    let reader = AvTable::named(&name, true, 4).unwrap();
    let before = reader.generation();
    assert_eq!([1, 2].map(|port| insert(&writer, port)), [0, 1]);
    assert_ne!(reader.generation(), before);
    assert_eq!(reader.source(peer(2).into()), Some(1));

    writer.set_user_id(1, 77).unwrap();
    writer.mark_firewalled(peer(2).into());
    writer.remove(0).unwrap();
    assert_eq!(reader.source(peer(2).into()), Some(77));
    assert_eq!(
        reader.get(1),
        Some(AvEntry {
            addr: peer(2),
            firewalled: true
        })
    );
    assert_eq!(reader.get(0), None);
    assert_eq!(reader.remove(1), Err(Errno::ACCES));

    drop(writer);
    assert_eq!(files(&name).len(), 2);
    drop(reader);
    assert_eq!(files(&name).len(), 0);
    assert_eq!(AvTable::named(&name, true, 4).err(), Some(Errno::NOENT));
}

#[test]
fn a_file_left_by_a_crash_does_not_count() {
    let name = unique("stale");
    let table = AvTable::named(&name, false, 0).unwrap();
    insert(&table, 1);
    let path = files(&format!("av.{name}")).remove(0);
    let remains = std::fs::read(&path).unwrap();
    drop(table);

    std::fs::write(&path, &remains).unwrap();
    assert_eq!(AvTable::named(&name, true, 0).err(), Some(Errno::NOENT));
    std::fs::write(&path, &remains).unwrap();
    assert_eq!(AvTable::named(&name, false, 0).unwrap().get(0), None);
    assert!(!path.exists());
}

#[test]
fn concurrent_writers_agree() {
    let name = unique("race");
    let reader = AvTable::named(&name, false, 0).unwrap();
    let fill = || {
        let table = AvTable::named(&name, false, 0).unwrap();
        (1..=100)
            .map(|port| insert(&table, port))
            .collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        for writer in [(); 4].map(|()| scope.spawn(fill)) {
            assert_eq!(writer.join().unwrap(), (0..100).collect::<Vec<_>>());
        }
    });
    let removals = [(); 4].map(|()| reader.remove(99).unwrap());
    assert_eq!(removals, [None, None, None, Some(peer(100))]);
}

/// Tables of this size are followed through the journal, not read again.
const LARGE: u16 = 2000;

#[test]
fn a_reader_agrees_with_a_private_table_however_far_it_lags() {
    let name = unique("lag");
    let writers = [(); 2].map(|()| AvTable::named(&name, false, 0).unwrap());
    let (reader, model) = (AvTable::named(&name, true, 0).unwrap(), AvTable::new());
    let mut seed = 1u32;
    let mut random = |below: u16| {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (seed >> 16) as u16 % below
    };
    for port in 1..=LARGE {
        assert_eq!(insert(&writers[0], port), insert(&model, port));
    }
    for lag in [1, 2, 3, 10, 30, 50, 100, 3000, 1, 40] {
        for _ in 0..lag {
            // Few enough that addresses move between indexes while the reader is not looking.
            let (writer, pick) = (&writers[usize::from(random(2))], random(8));
            match model.find(peer(pick + 1).into()) {
                Some(index) => assert_eq!(writer.remove(index), model.remove(index)),
                None => assert_eq!(insert(writer, pick + 1), insert(&model, pick + 1)),
            }
        }
        for port in 1..=LARGE {
            let addr = peer(port).into();
            assert_eq!(reader.find(addr), model.find(addr));
            assert_eq!(
                reader.get(u64::from(port) - 1),
                model.get(u64::from(port) - 1)
            );
        }
    }
}

#[test]
fn a_reader_is_right_while_others_write() {
    let name = unique("busy");
    let [reader, first, second] = [(); 3].map(|()| AvTable::named(&name, false, 0).unwrap());
    for port in 1..=LARGE {
        insert(&reader, port);
    }
    let churn = |table: &AvTable, ports: [u16; 2]| {
        for _ in 0..3000 {
            for index in ports.map(|port| insert(table, port)) {
                table.remove(index).unwrap();
            }
        }
        ports.map(|port| (port, insert(table, port)))
    };
    std::thread::scope(|scope| {
        let writers = [
            scope.spawn(|| churn(&first, [9000, 9001])),
            scope.spawn(|| churn(&second, [9002, 9003])),
        ];
        let mut ports = (1..=LARGE).cycle();
        while writers.iter().any(|writer| !writer.is_finished()) {
            let port = ports.next().unwrap();
            assert_eq!(reader.find(peer(port).into()), Some(u64::from(port) - 1));
        }
        for (port, index) in writers.into_iter().flat_map(|w| w.join().unwrap()) {
            assert_eq!(reader.find(peer(port).into()), Some(index));
            assert_eq!(reader.get(index).unwrap().addr, peer(port));
        }
    });
}

#[test]
fn a_mark_does_not_wait_for_a_writer_and_goes_with_its_address() {
    let name = unique("mark");
    let [ours, theirs] = [(); 2].map(|()| AvTable::named(&name, false, 0).unwrap());
    let firewalled = |table: &AvTable| table.get(0).unwrap().firewalled;
    insert(&ours, 1);
    let guard = theirs.named.as_ref().unwrap().write_lock().unwrap();
    ours.mark_firewalled(peer(1).into());
    drop(guard);
    theirs.set_user_id(0, 5).unwrap();
    assert_eq!((firewalled(&ours), firewalled(&theirs)), (true, false));
    theirs.remove(0).unwrap();
    insert(&theirs, 2);
    assert!(!firewalled(&ours));
}

#[test]
fn closing_does_not_wait_for_a_writer() {
    let name = unique("close");
    let [ours, theirs] = [(); 2].map(|()| AvTable::named(&name, false, 0).unwrap());
    let guard = theirs.named.as_ref().unwrap().write_lock().unwrap();
    drop(ours);
    drop(guard);
    assert_eq!(files(&name).len(), 2);
    drop(theirs);
    assert_eq!(files(&name).len(), 0);
}

#[test]
fn users_that_close_together_leave_no_file() {
    let name = unique("together");
    for _ in 0..200 {
        let tables = [(); 3].map(|()| AvTable::named(&name, false, 0).unwrap());
        let start = &std::sync::Barrier::new(tables.len());
        std::thread::scope(|scope| {
            for table in tables {
                scope.spawn(move || drop((start.wait(), table)));
            }
        });
        assert_eq!(files(&name).len(), 0);
    }
}
