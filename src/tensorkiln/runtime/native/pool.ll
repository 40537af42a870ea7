; Shares one kernel's tasks among threads. Each has a seat with eight chunks of them; it does its
; own, which keeps its data in its cache from layer to layer, then takes what others have left.
; So a worker that is late or asleep delays nobody. pool.py lays these types out.

%Seat = type {i64, i64, ptr, [13 x i64]}  ; chunks left, is asleep, the lock that it sleeps on
%Job = type {ptr, ptr, ptr, ptr, i64}     ; kernel, arena, constants, places, tasks
%Pool = type {
  ptr, i64, ptr, ptr, [12 x i64],         ; @split, threads, wait(lock, µs, 0), wake(lock)
  i64, i64, %Job, [9 x i64],              ; is busy, chunks not done
  [0 x %Seat]
}

define void @split(ptr %pool, ptr %kernel, ptr %arena, ptr %constants, ptr %places, i64 %tasks) {
entry:
  %busy = getelementptr %Pool, ptr %pool, i64 0, i32 5
  %was_busy = atomicrmw xchg ptr %busy, i64 1 acquire
  %is_ours = icmp eq i64 %was_busy, 0
  br i1 %is_ours, label %post, label %alone
alone:                                    ; Another call has the workers.
  call void %kernel(ptr %arena, ptr %constants, ptr %places, i64 0, i64 %tasks)
  ret void
post:
  %job.1 = insertvalue %Job poison, ptr %kernel, 0
  %job.2 = insertvalue %Job %job.1, ptr %arena, 1
  %job.3 = insertvalue %Job %job.2, ptr %constants, 2
  %job.4 = insertvalue %Job %job.3, ptr %places, 3
  %job = insertvalue %Job %job.4, i64 %tasks, 4
  %job.at = getelementptr %Pool, ptr %pool, i64 0, i32 7
  store %Job %job, ptr %job.at
  %threads = call i64 @threads(ptr %pool)
  %chunks = mul i64 %threads, 8
  %pending = getelementptr %Pool, ptr %pool, i64 0, i32 6
  store atomic i64 %chunks, ptr %pending monotonic, align 8
  br label %deal
deal:
  %seat = phi i64 [0, %post], [%next, %dealt]
  %left = getelementptr %Pool, ptr %pool, i64 0, i32 9, i64 %seat, i32 0
  store atomic i64 8, ptr %left release, align 8
  %asleep = getelementptr %Pool, ptr %pool, i64 0, i32 9, i64 %seat, i32 1
  %was_asleep = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %is_awake = icmp eq i64 %was_asleep, 0
  br i1 %is_awake, label %dealt, label %rouse
rouse:
  %wake.at = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %wake = load ptr, ptr %wake.at
  %lock = call ptr @lock(ptr %pool, i64 %seat)
  call void %wake(ptr %lock)
  br label %dealt
dealt:
  %next = add i64 %seat, 1
  %more = icmp slt i64 %next, %threads
  br i1 %more, label %deal, label %join
join:
  call void @work(ptr %pool, i64 0)
  br label %check
check:
  %spins = phi i64 [0, %join], [%spun, %spin], [%spun, %nap]
  %undone = load atomic i64, ptr %pending acquire, align 8
  %is_done = icmp eq i64 %undone, 0
  br i1 %is_done, label %done, label %spin
spin:
  ; PAUSE
  %spun = add i64 %spins, 1
  %is_brief = icmp slt i64 %spun, 16384
  br i1 %is_brief, label %check, label %nap
nap:                                      ; A worker has lost its core in mid-chunk: offer it ours.
  call void @sleep(ptr %pool, i64 0, i64 20)
  br label %check
done:
  store atomic i64 0, ptr %busy release, align 8
  ret void
}

; A worker's whole life.
define void @serve(ptr %pool, i64 %seat) {
entry:
  %left = getelementptr %Pool, ptr %pool, i64 0, i32 9, i64 %seat, i32 0
  %asleep = getelementptr %Pool, ptr %pool, i64 0, i32 9, i64 %seat, i32 1
  br label %check
check:
  %spins = phi i64 [0, %entry], [0, %join], [%spun, %spin]
  %chunks = load atomic i64, ptr %left monotonic, align 8
  %has_work = icmp sgt i64 %chunks, 0
  br i1 %has_work, label %join, label %spin
spin:
  ; PAUSE
  %spun = add i64 %spins, 1
  %is_brief = icmp slt i64 %spun, 8192
  br i1 %is_brief, label %check, label %rest
rest:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  call void @sleep(ptr %pool, i64 %seat, i64 -1)
  br label %join
join:
  call void @work(ptr %pool, i64 %seat)
  br label %check
}

; Does chunks until no seat has any left. The job is read after a claim, when it cannot change.
; They are reported together, since each report takes the job's cache line from the other threads.
define internal void @work(ptr %pool, i64 %own) {
entry:
  %threads = call i64 @threads(ptr %pool)
  %chunks = mul i64 %threads, 8
  %job.at = getelementptr %Pool, ptr %pool, i64 0, i32 7
  br label %visit
visit:
  %visited = phi i64 [0, %entry], [%next, %move_on]
  %claimed.before = phi i64 [0, %entry], [%claimed, %move_on]
  %around = add i64 %own, %visited
  %seat = urem i64 %around, %threads
  %left = getelementptr %Pool, ptr %pool, i64 0, i32 9, i64 %seat, i32 0
  br label %claim
claim:
  %claimed = phi i64 [%claimed.before, %visit], [%claimed.after, %bound], [%claimed.after, %run]
  %had = atomicrmw sub ptr %left, i64 1 acquire
  %is_claimed = icmp sgt i64 %had, 0
  br i1 %is_claimed, label %bound, label %move_on
bound:
  %claimed.after = add i64 %claimed, 1
  %job = load %Job, ptr %job.at
  %tasks = extractvalue %Job %job, 4
  %seats = add i64 %seat, 1
  %end = mul i64 %seats, 8
  %chunk = sub i64 %end, %had
  %low = mul i64 %chunk, %tasks
  %high = add i64 %low, %tasks
  %first = udiv i64 %low, %chunks
  %stop = udiv i64 %high, %chunks
  %is_empty = icmp eq i64 %first, %stop
  br i1 %is_empty, label %claim, label %run
run:
  %kernel = extractvalue %Job %job, 0
  %arena = extractvalue %Job %job, 1
  %constants = extractvalue %Job %job, 2
  %places = extractvalue %Job %job, 3
  call void %kernel(ptr %arena, ptr %constants, ptr %places, i64 %first, i64 %stop)
  br label %claim
move_on:
  %next = add i64 %visited, 1
  %more = icmp slt i64 %next, %threads
  br i1 %more, label %visit, label %report
report:
  %pending = getelementptr %Pool, ptr %pool, i64 0, i32 6
  %undone = atomicrmw sub ptr %pending, i64 %claimed release
  ret void
}

define internal void @sleep(ptr %pool, i64 %seat, i64 %microseconds) {
  %wait.at = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %wait = load ptr, ptr %wait.at
  %lock = call ptr @lock(ptr %pool, i64 %seat)
  %status = call i32 %wait(ptr %lock, i64 %microseconds, i32 0)
  ret void
}

define internal i64 @threads(ptr %pool) {
  %at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %threads = load i64, ptr %at
  ret i64 %threads
}

define internal ptr @lock(ptr %pool, i64 %seat) {
  %at = getelementptr %Pool, ptr %pool, i64 0, i32 9, i64 %seat, i32 2
  %lock = load ptr, ptr %at
  ret ptr %lock
}
