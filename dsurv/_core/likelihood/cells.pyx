"""The cells at risk, as tiles of spells: the person-period table is never built."""

cimport cython
from libc.string cimport memcpy

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport (
    CLOGLOG, CURVATURE, GRADIENT, LOGIT, LOSS, MAX_CAUSES, MAX_TERMS, N_TIME_NODES, PAD, PROBIT,
    padded,
)
from dsurv._core.likelihood.series cimport find_lines, make_layers, make_series, set_range
from dsurv._core.common.runtime cimport doubles_of, indices_of
from dsurv._core.common.tasks cimport run_tasks, threads_for

from dsurv._core.likelihood.expansions import cause_terms, degree_for, product_terms, time_terms
from dsurv._core.likelihood.series import SERIES_LINKS

LINKS = {"logit": LOGIT, "cloglog": CLOGLOG, "probit": PROBIT}

# What the logit's series costs, in plain cells: for each spell, and for each period.
SPELL_COST, PERIOD_COST = 40, 40

cdef Py_ssize_t SHARD_ROWS = 2048
cdef Py_ssize_t MAX_SHARDS = 48
cdef double WORK_PER_ROUND = 1e9

cdef struct Job:
    void* cells
    const Sweep* request
    int want


cdef void sweep_shard(void* context, Py_ssize_t shard) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Sweep request = (<Cells>job.cells).for_shard(job.request[0], shard)
    cdef Py_ssize_t begin, end
    begin, end = (<Cells>job.cells).rows_of(shard)
    cdef double* losses = (<Cells>job.cells).shard_losses
    losses[shard] += kernels.sweep(&(<Cells>job.cells).tiles, &request, job.want, begin, end)


@cython.final
cdef class Cells:
    """Spells over the periods first <= t < stop, best sorted by (first, stop).

    After `set_baseline`, `sweep` a `request` once or several times, and `finish`. The losses that
    these return add up to the weighted negative log-likelihood.

    `profiles` has a row per period, and a column for each function of time by which a further
    layer of eta is multiplied. With `expected`, only the curvature has a meaning: Fisher's.
    `cause` numbers each event's kind, where `n_causes` compete under the logit.
    `pieces` are the periods' times, and the knots between which the profiles are cubics in those.
    """

    def __init__(
        self, first, stop, weight, event_weight, profiles, str link, bint expected=False,
        cause=None, Py_ssize_t n_causes=1, Py_ssize_t n_threads=1, pieces=None, Watch watch=None,
    ):
        cdef:
            Py_ssize_t n = len(first), rows = padded(n), lanes = kernels.lanes, i, tile, end
            const Py_ssize_t* firsts = indices_of(first, n)
            const Py_ssize_t* stops = indices_of(stop, n)
            const double* weights = doubles_of(weight, n)
            const double* events = doubles_of(event_weight, n)
            Py_ssize_t n_periods = profiles.shape[0], n_profiles = profiles.shape[1]
            const Py_ssize_t* causes = indices_of(cause, n) if n_causes > 1 else NULL
            Py_ssize_t n_slots = n_causes * n_periods
            Arena arena = Arena()
            Tiles* tiles = &self.tiles
        self.arena, self.n_rows, self.n_periods = arena, rows, n_periods
        if not 1 <= n_causes <= MAX_CAUSES:
            raise ValueError(f"The core takes 1 to {MAX_CAUSES} causes, not {n_causes}.")
        tiles.link, tiles.n_causes, self.n_slots = LINKS[link], n_causes, n_slots
        tiles.has_event_cells = n_causes == 1 and (tiles.link != LOGIT or n_profiles > 0)
        tiles.is_expected = expected and tiles.link != LOGIT  # for the logit the two agree
        self.profiles, self.plain.n_profiles, self.plain.n_periods = profiles, n_profiles, n_periods
        self.depth, self.n_layers = n_profiles + 1, n_causes * (n_profiles + 1)
        self.plain.profiles = doubles_of(profiles, n_periods * n_profiles)
        self.plain.by_row_stride = rows
        tiles.first = arena.doubles(rows)
        tiles.stop = arena.doubles(rows)
        cdef double* kept = arena.doubles(2 * rows)
        self.plain.weight, self.plain.event_weight = kept, kept + rows
        tiles.cause = arena.doubles(rows if causes else 0)
        tiles.event_period = arena.indices(rows if tiles.has_event_cells or causes else 0)
        tiles.tile_first = arena.indices(rows // lanes)
        tiles.tile_stop = arena.indices(rows // lanes)
        tiles.tile_full = arena.indices(rows // lanes)
        tiles.common_weight = weights[0] if n else 0.0
        self.events = arena.doubles(n_slots)
        self.by_period = arena.doubles(padded(n_causes * n_slots))
        self.plain.baseline = arena.doubles(padded(n_slots))
        self.plain.extremes = arena.doubles(2)
        self.plain.exp_baseline = arena.doubles(padded(n_slots))
        self.by_row = self.plain.by_row = arena.doubles(rows * self.n_layers)
        cdef bint is_split = tiles.link in (LOGIT, CLOGLOG) and not n_profiles
        cdef double cell_work = 6.0 if is_split else 40.0 + 4 * n_profiles
        with nogil:
            for i in range(n):
                end = stops[i]
                if events[i] > 0.0 and not tiles.is_expected:
                    self.events[(causes[i] * n_periods if causes else 0) + end - 1] += events[i]
                    if causes:
                        tiles.cause[i], tiles.event_period[i] = causes[i], end - 1
                    kept[rows + i] = events[i]
                    if self.tiles.has_event_cells:
                        end -= 1
                        tiles.event_period[i] = end
                tiles.stop[i], kept[i] = end, weights[i]
                if firsts[i]:  # zeros that are never written take no memory
                    tiles.first[i] = firsts[i]
                tile = i // lanes
                if weights[i] != tiles.common_weight:
                    tiles.common_weight = 0.0
                if i % lanes == 0:
                    tiles.tile_full[tile] = end if i + lanes <= n else 0
                elif firsts[i] != firsts[i - 1]:
                    tiles.tile_full[tile] = 0
                tiles.tile_full[tile] = min(tiles.tile_full[tile], end)
                if end > firsts[i]:
                    if tiles.tile_stop[tile] == 0 or firsts[i] < tiles.tile_first[tile]:
                        tiles.tile_first[tile] = firsts[i]
                    tiles.tile_stop[tile] = max(tiles.tile_stop[tile], end)
                self.work += n_causes * (40.0 + cell_work * (end - firsts[i]))
        self.pieces, self.watch = pieces, watch or Watch()
        cdef double n_rounds = self.work / WORK_PER_ROUND  # should a series not hold
        self.plan_series(link, weight, cell_work)
        self.shard_stride = n_causes * n_slots * lanes
        self.shard_stride += (n_periods + 1) * self.series.size if self.series else 0
        self.plain.by_period = arena.doubles(self.shard_stride)
        self.plain.moments = self.plain.by_period + n_causes * n_slots * lanes
        self.n_shards = max(min(rows // max(SHARD_ROWS, self.shard_stride), MAX_SHARDS), 1)
        self.shard_rows, self.n_threads = padded((rows - 1) // self.n_shards + 1), n_threads
        self.round_rows = padded(<Py_ssize_t>(self.shard_rows / max(n_rounds, 1.0)) or 1)
        self.shard_sums = arena.doubles((self.n_shards - 1) * self.shard_stride)
        self.shard_losses = arena.doubles(self.n_shards)

    cdef int plan_series(self, str link, weight, double cell_work) except -1:
        cdef Py_ssize_t n_tiles = self.n_rows // kernels.lanes, tile, length
        cdef Py_ssize_t shortest = SPELL_COST // (2 if link == "probit" else 1)  # dear cells
        cdef double saved = 0.0, period_cost = PERIOD_COST
        cdef bint enters_late = False
        for tile in range(n_tiles):
            self.mean_length += self.tiles.tile_stop[tile] - self.tiles.tile_first[tile]
        self.mean_length /= max(n_tiles, 1)
        if link not in SERIES_LINKS or self.n_periods <= shortest:
            return 0
        if self.n_layers > 1:
            self.terms = self.expand_layers(link)
            if self.terms is None:
                return 0
            # A profile makes plain cells dear too, but a spell may cover several pieces.
            shortest = max(self.terms.loadings.shape[2] // min(self.depth, 2), 48)
            shortest = SPELL_COST * shortest // 32
            period_cost = 2 * shortest
        for tile in range(n_tiles):
            length = self.tiles.tile_stop[tile] - self.tiles.tile_first[tile]
            saved += max(length - shortest, 0) * kernels.lanes
        if saved <= period_cost * self.n_periods:
            return 0
        for tile in range(self.n_rows):
            enters_late |= self.tiles.first[tile] > 0.0
        # Late entrants are added to the running sums and taken off again, which costs digits.
        if enters_late and weight.max() > 1e6 * weight.min():
            return 0
        if self.n_layers > 1:
            self.series = make_layers(self.arena, self.terms, self.tiles.n_causes)
        else:
            self.series = make_series(self.arena, link, self.tiles.is_expected, self.n_periods)
        self.plain.series, self.series.shortest = self.series, shortest
        cell_work *= self.tiles.n_causes
        # Some of the saving is not counted, as tiles may fall back, and Ctrl-C must still be seen.
        self.work = max(self.work - cell_work * saved, 0.05 * self.work)
        self.work += cell_work * period_cost * self.n_periods
        return 0

    cdef object expand_layers(self, str link):
        """The `Terms` of a series for these causes or profiles, or None."""
        cdef double events = 0.0, cells = 1e-300
        cdef Py_ssize_t i
        for i in range(self.n_rows):
            events += self.plain.event_weight[i]
            cells += self.plain.weight[i] * (self.tiles.stop[i] - self.tiles.first[i])
        degree, n_causes, q = degree_for(events / cells), self.tiles.n_causes, self.n_periods
        if self.depth == 1:
            return cause_terms(n_causes, degree, q, MAX_TERMS, PAD)
        in_time = self.pieces and time_terms(
            link, self.tiles.is_expected, degree, self.profiles, *self.pieces, N_TIME_NODES
        )
        if n_causes == 1 or in_time is None:
            return in_time
        of_causes = cause_terms(n_causes, degree, q, MAX_TERMS // N_TIME_NODES, 1)
        return of_causes and product_terms(of_causes, in_time)

    cdef void set_baseline(self, const double* baseline) noexcept nogil:
        memcpy(self.plain.baseline, baseline, self.n_slots * sizeof(double))
        kernels.set_baseline(&self.plain, self.n_slots)
        if self.series:
            set_range(self.series, &self.plain, self.mean_length)
            kernels.sum_factors(&self.tiles, &self.plain)

    cdef int prepare_projection(self, int want, Basis basis) except -1 nogil:
        """Call it after `set_baseline` and before a sweep that projects, always with one basis."""
        cdef Py_ssize_t n_lines = basis.size // basis.n_causes
        if not self.series:
            return 0
        if not self.series.n_lines:
            find_lines(self.arena, self.series, basis.band, self.n_periods, n_lines)
        kernels.sum_lines(self.series, want, basis.band, n_lines)
        return 0

    cdef Sweep request(self, const double* eta, Py_ssize_t stride) noexcept nogil:
        """A sweep at the baseline, and at an `eta` whose layers are `stride` apart.

        The caller may give its copy other weights, or other places for the sums by row.
        """
        cdef Sweep request = self.plain
        request.eta, request.eta_stride = eta, stride
        return request

    cdef (Py_ssize_t, Py_ssize_t) rows_of(self, Py_ssize_t shard) noexcept nogil:
        """Where the shard's part of this round begins and ends."""
        cdef Py_ssize_t end = min((shard + 1) * self.shard_rows, self.n_rows)
        cdef Py_ssize_t begin = min(shard * self.shard_rows + self.round_start, end)
        return begin, min(begin + self.round_rows, end)

    cdef Sweep for_shard(self, Sweep request, Py_ssize_t shard) noexcept nogil:
        if shard:
            request.by_period = self.shard_sums + (shard - 1) * self.shard_stride
            request.moments = request.by_period + (self.plain.moments - self.plain.by_period)
        if request.by_basis:
            request.by_basis += self.rows_of(shard)[0]
        return request

    cdef double run(
        self, Task task, void* context, int want, Py_ssize_t n_threads
    ) except? -1.0 nogil:
        """`task` sweeps a shard's `rows_of`, and adds to its loss. Returns their total, and leaves
        the other sums as one sweep would have.
        """
        cdef double loss = 0.0
        cdef Py_ssize_t shard, i, _
        cdef double* sums = self.shard_sums
        self.round_start = 0
        while self.round_start < self.shard_rows:
            if self.round_start:
                self.watch.spend(WORK_PER_ROUND)
            run_tasks(task, context, self.n_shards, n_threads)
            self.round_start += self.round_rows
        for shard in range(self.n_shards):
            loss, self.shard_losses[shard] = loss + self.shard_losses[shard], 0.0
        for _ in range(1, 1 if want == LOSS else self.n_shards):
            for i in range(self.shard_stride):
                self.plain.by_period[i] += sums[i]
                sums[i] = 0.0
            sums += self.shard_stride
        return loss

    cdef double sweep(self, const Sweep* request, int want) except? -1.0 nogil:
        """Over all the rows. The sums by period add up until `finish`."""
        cdef Job job = Job(<void*>self, request, want)
        if self.round_rows >= self.n_rows:
            return kernels.sweep(&self.tiles, request, want, 0, self.n_rows)
        return self.run(sweep_shard, &job, want, threads_for(self.work, self.n_threads))

    cdef double finish(self, int want) noexcept nogil:
        """Fill `by_period`, and return the rest of the loss."""
        cdef Py_ssize_t t
        cdef int order
        if want != LOSS:
            t = self.n_slots * (self.tiles.n_causes if want == CURVATURE else 1)
            kernels.sum_periods(&self.plain, t, self.by_period)
            if self.series:
                order = CURVATURE if want == CURVATURE else GRADIENT
                kernels.sum_moments(&self.plain, order, -1, self.plain.moments, self.by_period)
        if self.tiles.has_event_cells or want == CURVATURE:
            return 0.0
        for t in range(0 if want == LOSS else self.n_slots):
            self.by_period[t] -= self.events[t]
        return -kernels.dot(self.events, self.plain.baseline, self.n_slots)
