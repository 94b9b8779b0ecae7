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
    assert_eq!(files(&name).len(), 1);
    drop(reader);
    assert_eq!(files(&name).len(), 0);
    assert_eq!(AvTable::named(&name, true, 4).err(), Some(Errno::NOENT));
}

#[test]
fn a_file_left_by_a_crash_does_not_count() {
    let name = unique("stale");
    let table = AvTable::named(&name, false, 0).unwrap();
    insert(&table, 1);
    let path = files(&name).remove(0);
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
