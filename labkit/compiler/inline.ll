; Quick checks for a run with no trace. They call lk_access and lk_private only for a fault.
; `base` is the pointer that `pointer` was computed from. It seldom changes in a loop.
; If it is the start of an array whose size the source gives, `known.room` is that size, or else 0.
%lk.Region = type { i64, i64, ptr, i64, i64, i64, i64 }
@lk_regions = external global ptr
@lk_region_count = external global i64

define internal ptr @lk_quick_access(i32 %site, i32 %kind, ptr %pointer, i64 %size, i32 %alignment, ptr %base, i64 %known.room) alwaysinline {
  %base.bits = ptrtoint ptr %base to i64
  %high = lshr i64 %base.bits, 40
  %number = sub i64 %high, 4096
  %count = load i64, ptr @lk_region_count, !tbaa !0
  %is.known = icmp ult i64 %number, %count
  %safe.number = select i1 %is.known, i64 %number, i64 0
  %regions = load ptr, ptr @lk_regions, !tbaa !0
  %tag.at = getelementptr %lk.Region, ptr %regions, i64 %safe.number, i32 0
  %room.at = getelementptr %lk.Region, ptr %regions, i64 %safe.number, i32 1
  %start.at = getelementptr %lk.Region, ptr %regions, i64 %safe.number, i32 2
  %found.tag = load i64, ptr %tag.at, !tbaa !0
  %found.room = load i64, ptr %room.at, !tbaa !0
  %is.fixed = icmp ne i64 %known.room, 0
  %tag = select i1 %is.fixed, i64 %base.bits, i64 %found.tag
  %room = select i1 %is.fixed, i64 %known.room, i64 %found.room
  %start = load ptr, ptr %start.at, !tbaa !0
  %bits = ptrtoint ptr %pointer to i64
  %offset = sub i64 %bits, %tag
  %room.1 = add i64 %room, 1
  %end = call i64 @llvm.usub.sat.i64(i64 %room.1, i64 %size)
  %is.inside = icmp ult i64 %offset, %end
  %low = trunc i64 %bits to i32
  %mask = sub i32 %alignment, 1
  %rest = and i32 %low, %mask
  %is.aligned = icmp eq i32 %rest, 0
  %is.good = and i1 %is.inside, %is.aligned
  br i1 %is.good, label %good, label %bad
good:
  %at = getelementptr i8, ptr %start, i64 %offset
  ret ptr %at
bad:
  %other = call ptr @lk_access(i32 %site, i32 %kind, ptr %pointer, i64 %size, i32 %alignment) cold
  ret ptr %other
}

define internal ptr @lk_quick_private(i32 %site, i32 %kind, i32 %variable, ptr %start, i64 %room, ptr %at, i64 %size) alwaysinline {
  %first = ptrtoint ptr %start to i64
  %bits = ptrtoint ptr %at to i64
  %offset = sub i64 %bits, %first
  %room.1 = add i64 %room, 1
  %end = call i64 @llvm.usub.sat.i64(i64 %room.1, i64 %size)
  %is.inside = icmp ult i64 %offset, %end
  br i1 %is.inside, label %good, label %bad
good:
  ret ptr %at
bad:
  ; This does not pass the variable's address on, so the variable can stay in registers.
  %outside = inttoptr i64 %offset to ptr
  %other = call ptr @lk_private(i32 %site, i32 %kind, i32 %variable, ptr null, i64 %room, ptr %outside, i64 %size) cold
  ret ptr %other
}

; These tell LLVM that a kernel's own accesses (!1) never change the table of regions (!0).
!0 = !{!3, !3, i64 0}
!1 = !{!4, !4, i64 0}
!2 = !{!"labkit"}
!3 = !{!"table", !2, i64 0}
!4 = !{!"kernel", !2, i64 0}
