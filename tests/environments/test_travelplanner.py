"""Each broken plan is a person's plan with one change, and fails only the check that the change is aimed at."""

import json
import shutil

import pytest

from harness.benchmark_data import sample, solve, view
from waystate import BadInput, Setup
from waystate.benchmarks.travelplanner.database import FLIGHTS, Database
from waystate.benchmarks.travelplanner.environment import TravelPlanner
from waystate.benchmarks.travelplanner.plan import Query, Wishes
from waystate.benchmarks.travelplanner.scoring import Verdict
from waystate.environments.datasets.records import rows

ROCKFORD, TEXAS, PHOENIX = 0, 10, 25
HOME_BY_TAXI = "Taxi, from Phoenix to Provo"


@pytest.fixture(scope="module")
def database():
    return Database(sample("travelplanner").joinpath, None)


@pytest.fixture(scope="module")
def queries():
    return list(rows(sample("travelplanner") / "train.csv", Query))


@pytest.fixture(scope="module")
def planner():
    return TravelPlanner(Setup(split="train", data=str(sample("travelplanner"))))


def failures(query, database, changes=None):
    plan = [
        day.model_copy(update=(changes or {}).get(n, {})) for n, day in enumerate(query.annotated_plan[1], 1)
    ]
    verdict = Verdict(query.model_copy(update={"budget": 10**6}) if changes else query, plan, database)
    return {name for name, passed in (verdict.commonsense | verdict.hard).items() if not passed}


def wishing(query, **wishes):
    return query.model_copy(
        update={"local_constraint": Wishes.model_construct(**dict(query.local_constraint) | wishes)}
    )


def test_every_plan_by_a_person_passes_when_it_is_written_through_the_actions(planner, queries):
    assert len(queries) == 34
    for seed in range(34):
        last = solve(planner, seed)
        assert last.success and set(last.metrics.values()) == {1}, (seed, last.text)


@pytest.mark.parametrize(
    ("row", "changes", "failed"),
    [
        (
            PHOENIX,
            {3: {"current_city": "from Phoenix to Phoenix", "transportation": "On foot, Phoenix"}},
            {"route"},
        ),
        (ROCKFORD, {3: {"lunch": "Coco Bambu, Rockford"}}, {"diverse_restaurants"}),
        (ROCKFORD, {1: {"attraction": "Sinnissippi Park, Rockford;"}}, {"diverse_attractions"}),
        (ROCKFORD, {2: {"accommodation": "Midtown 2 Bed United Nations, Rockford"}}, {"minimum_nights"}),
        (PHOENIX, {3: {"transportation": HOME_BY_TAXI}}, {"consistent_transport"}),
        (ROCKFORD, {1: {"lunch": "Vero Gusto, Phoenix"}}, {"in_current_city"}),
        (ROCKFORD, {2: {"lunch": "Vero Gusto, Phoenix"}}, set()),
        (ROCKFORD, {2: {"lunch": "Blue Ladle, Rockford"}}, {"in_database", "budget"}),
        (ROCKFORD, {1: {"attraction": "The Moon, Rockford;"}}, {"in_database", "budget"}),
        (ROCKFORD, {n: {"accommodation": "A tent, Rockford"} for n in (1, 2)}, {"in_database", "budget"}),
        (
            ROCKFORD,
            {1: {"transportation": "Flight Number: F1, from St. Petersburg to Rockford"}},
            {"in_database", "budget"},
        ),
        (
            ROCKFORD,
            {1: {"transportation": "Taxi, from St. Petersburg to Rockford"}},
            {"in_database", "budget"},
        ),
        (ROCKFORD, {2: {"lunch": ""}}, {"complete", "budget"}),
        (ROCKFORD, {2: {"attraction": ""}}, {"complete", "budget"}),
        (ROCKFORD, {3: {"transportation": ""}}, {"complete", "budget"}),
        (ROCKFORD, {1: {"attraction": "The Moon, Rockford"}, 2: {"lunch": "Flying Man, Rockford"}}, set()),
    ],
)
def test_commonsense(queries, database, row, changes, failed):
    assert failures(queries[row], database, changes) == failed


def test_a_long_trip_stays_in_its_state_and_visits_as_many_cities_as_asked(queries, database):
    assert failures(queries[TEXAS].model_copy(update={"dest": "Ohio"}), database) == {"route"}
    assert failures(queries[TEXAS].model_copy(update={"visiting_city_number": 2}), database) == {
        "complete",
        "budget",
    }


def test_hard_constraints(queries, database):
    query = queries[PHOENIX]
    (room,) = database.accommodations.matching(query.annotated_plan[1][0].accommodation)
    forbidden = room.house_rules.split(" & ")[0].removeprefix("No ")
    for wish, value in (
        ("house_rule", forbidden),
        ("cuisine", ["Indian", "Martian"]),
        ("room_type", "entire room"),
        ("room_type", "shared room"),
        ("transportation", "no self-driving"),
    ):
        assert failures(wishing(query, **{wish: value}), database) == {wish}
    assert (
        failures(wishing(query, room_type="not shared room", transportation="no flight"), database) == set()
    )
    assert failures(wishing(queries[ROCKFORD], transportation="no flight"), database) == {"transportation"}


def test_the_cost_is_by_person_by_vehicle_and_by_room(queries, database):
    query, plan = queries[PHOENIX].model_copy(update={"people_number": 9}), queries[PHOENIX].annotated_plan[1]
    plan = [*plan[:2], plan[2].model_copy(update={"transportation": HOME_BY_TAXI})]
    (room,) = database.accommodations.matching(plan[0].accommodation)
    meals = sum(database.restaurants.matching(meal)[0].cost for day in plan for meal in day.meals)
    cost = 2 * 49 + 3 * 996 + 9 * meals + 2 * room.price * -(-9 // room.occupancy)
    for budget in (cost, cost - 1):
        assert Verdict(query.model_copy(update={"budget": budget}), plan, database).hard["budget"] == (
            budget == cost
        )


def test_tools_and_a_plan_in_the_official_json(planner, queries):
    first = planner.reset(PHOENIX)[1]
    assert set(first.metrics.values()) == {0} and first.metric_weights["hard_micro"] == 4
    for action, shown in (
        ("cities[Arizona]", "\nPhoenix\n"),
        ("flights[Provo, Phoenix, 2022-03-24]", "F3576799, from Provo to Phoenix, Departure Time: 15:09"),
        ("flights[Provo, Phoenix, 2022-03-25]", "Nothing is listed"),
        ("driving[Provo, Phoenix(Arizona)]", "distance: 997 km, cost: 49"),
        ("taxi[Provo, Phoenix]", "cost: 997"),
        ("restaurants[Phoenix]", "Vero Gusto, Phoenix ($"),
        ("attractions[Phoenix]", "Phoenix Art Museum, Phoenix"),
        ("accommodations[Phoenix]", "minimum nights"),
    ):
        assert shown in planner.step(action).text
    for action in (
        "plan[4, lunch, x]",
        "plan[1, tea, x]",
        "plan[]",
        "taxi[Provo]",
        "submit[[1]]",
        "submit[" + "[" * 4000 + "]",
    ):
        assert planner.step(action).invalid
    assert view(planner.step("plan[Day 1, Current City, Provo]"))["day 1"] == "current_city: Provo"
    plan = [
        {"days": 1} | {name: entry or "-" for name, entry in day}
        for day in queries[PHOENIX].annotated_plan[1]
    ]
    assert planner.step(f"submit[{json.dumps(plan)}]").success
    planner.reset(PHOENIX)
    assert planner.step("submit[]").metrics["delivery"] == 0


def test_the_table_of_flights_is_used_where_there_is_one(tmp_path):
    folder = shutil.copytree(sample("travelplanner"), tmp_path / "copy")
    (folder / "database").chmod(0o700)
    (folder / FLIGHTS).parent.mkdir()
    (folder / FLIGHTS).write_text(
        ",Flight Number,Price,DepTime,ArrTime,ActualElapsedTime,FlightDate,OriginCityName,DestCityName,Distance\n"
        "0,F7,90,08:00,09:00,1 hours,2022-03-25,Provo,Phoenix,477.0\n"
        "1,F8,90,,,,2022-03-25,Provo,Phoenix,477.0\n"
    )
    planner = TravelPlanner(Setup(data=str(folder)))
    assert planner.reset(0)[0].name == "travelplanner"
    assert planner.step("flights[Provo, Phoenix, 2022-03-25]").text.splitlines()[1:] == [
        "Flight Number: F7, from Provo to Phoenix, Departure Time: 08:00, Arrival Time: 09:00 ($90)"
    ]


def test_a_missing_database_gets_the_steps_to_obtain_it(tmp_path):
    shutil.copy(sample("travelplanner") / "validation.csv", tmp_path)
    with pytest.raises(BadInput, match=r"no database/restaurants/.*gdown"):
        TravelPlanner(Setup(data=str(tmp_path)))
